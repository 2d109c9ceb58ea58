// The controls of a search for neighbours or look-alikes: how many, and conditions on their features.
import { adjust, go, TESTS } from "../address.js";
import { TYPING_MS, useReply } from "../replies.js";
import { useScope } from "../scope.js";
import { html } from "../ui.js";
import { EntityTable } from "./entity_table.js";
import { Choice, plainOptions } from "./parts.js";

const SIZES = [10, 25, 100, 1000];
const MAX_CONDITIONS = 20; // The server's limit for `where`.

/** Ask a route for as many entities as the controls say, of those that pass the filters, with their features. */
export function useFiltered(route, body, isTyped = false) {
  const { state, show, where, request } = useScope();
  const delayMs = isTyped || state.where.length ? TYPING_MS : 0;
  return useReply(request(route, { ...body, k: state.k, where, show }), delayMs);
}

/** The table of such a search, with the filtered features first. */
export function FilteredTable(properties) {
  const filtered = Object.keys(useScope().where);
  if (properties.rows.length) return html`<${EntityTable} first=${filtered} ...${properties} />`;
  return html`<p class="muted">No other entity${filtered.length ? " passes the filters" : ""}.</p>`;
}

/** `children` are further controls. */
export function Filters({ children }) {
  const { about, state } = useScope();
  const add = () => go({ where: [...state.where, { feature: about.features[0], test: "==", value: "" }] });
  return html`
    <div class="controls">
      <${Choice} id="k" label="Show" options=${plainOptions(SIZES)} value=${state.k} onChange=${(k) => go({ k })} />
      ${children}
      ${about.features.length > 0 && state.where.length < MAX_CONDITIONS && html`
        <button id="add-filter" onClick=${add}>Add a filter</button>`}
    </div>
    ${state.where.map((_, position) => html`<${Condition} position=${position} />`)}`;
}

/** One filter. Its input suggests the values that a legend of the feature would list. */
function Condition({ position }) {
  const { about, state, request } = useScope();
  const condition = state.where[position];
  const legend = useReply(request("map", { colour: condition.feature, sample: false })).value?.legend;
  const others = state.where.toSpliced(position, 1);
  const changed = (changes) => ({ where: state.where.with(position, { ...condition, ...changes }) });
  const isRepeatedBound = (test) =>
    /[<>]/.test(test) && others.some((other) => other.feature === condition.feature && other.test === test);
  const tests = Object.entries(TESTS).map(([test, sign]) => [test, sign, isRepeatedBound(test)]);
  return html`
    <div class="controls condition">
      <${Choice} label="Feature" hideLabel options=${plainOptions(about.features)} value=${condition.feature}
        onChange=${(feature) => go(changed({ feature, test: "==", value: "" }))} />
      <${Choice} label="Comparison" hideLabel options=${tests} value=${condition.test}
        onChange=${(test) => go(changed({ test }))} />
      <input aria-label="Value" placeholder="value" list=${`values-${position}`} value=${condition.value}
        onInput=${(event) => adjust(changed({ value: event.target.value }))} />
      <datalist id=${`values-${position}`}>${legend?.values.map((one) => html`<option value=${one} />`)}</datalist>
      <button aria-label="Remove this filter" onClick=${() => go({ where: others })}>×</button>
    </div>`;
}
