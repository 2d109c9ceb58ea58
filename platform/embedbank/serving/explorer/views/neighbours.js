// The first tab: the search box, the chosen entity, and its nearest neighbours.
import { go, toggle } from "../address.js";
import { refOf } from "../api.js";
import { brief, exact } from "../format.js";
import { useReply } from "../replies.js";
import { useScope } from "../scope.js";
import { html } from "../ui.js";
import { FilteredTable, Filters, useFiltered } from "./filters.js";
import { Choice, Facts, FeatureName, Link, plainOptions, Reply, Value } from "./parts.js";
import { Search } from "./search.js";
import { Why } from "./why.js";

const SCORES = { cosine: "similarity", dot: "product", l2: "distance" };

export function Neighbours() {
  const { state } = useScope();
  return html`
    <${Search} />
    ${state.entity !== null && !state.q?.trim() && html`<${Entity} entity=${state.entity} />`}`;
}

function Entity({ entity }) {
  const { about, state, request } = useScope();
  const looked = useReply(request("lookup", { keys: [entity] }));
  const described = useReply(request("features", { keys: [entity] }));
  const isKnown = looked.value?.status[0] === "found";
  const isSelected = state.selected.includes(entity);
  return html`
    <section id="entity" class="card">
      <div class="title">
        <h2><small>${about.key}</small> <span class="key">${entity}</span></h2>
        ${isKnown && html`
          <button onClick=${() => toggle(entity)}>${isSelected ? "Unselect" : "Select"}</button>`}
      </div>
      <${Reply} of=${looked}>${({ vectors }) => html`
        ${isKnown
          ? html`<${Vector} values=${vectors[0]} />`
          : html`<p class="notice">${refOf(about.name, about.version)} has no vector for this key.</p>`}
        <${Reply} of=${described}>${({ entities }) => html`<${Features} values=${entities[0].features} />`}<//>`}
      <//>
    </section>
    ${isKnown && state.why !== null && html`<${Why} first=${entity} second=${state.why} />`}
    ${isKnown && html`<${Nearest} entity=${entity} />`}`;
}

function Features({ values }) {
  const pair = ([feature, value]) => [html`<${FeatureName} feature=${feature} />`, html`<${Value} of=${value} />`];
  return html`<${Facts} pairs=${Object.entries(values).map(pair)} />`;
}

/** A strip with a cell for each value: blue above zero, red below. */
function Vector({ values }) {
  const largest = Math.max(...values.map(Math.abs)) || 1;
  const cell = (value, position) => html`
    <i class=${value < 0 ? "negative" : null} style=${{ opacity: Math.abs(value) / largest }}
      title=${`${position}: ${exact(value)}`} />`;
  const label = `A vector of ${values.length} values, of which the largest has size ${brief(largest)}`;
  return html`<div class="vector" role="img" aria-label=${label}>${values.map(cell)}</div>`;
}

function Nearest({ entity }) {
  const { state } = useScope();
  const found = useFiltered("neighbours", { keys: [entity], metric: state.metric });
  const whyLink = ({ key }) => html`
    <${Link} to=${{ why: String(key) }} aria-label=${`Why ${key} is near`}
      aria-current=${state.why === String(key) ? "true" : null}>why<//>`;
  const table = ({ neighbours: [rows], indexed_at }) => html`
    <${FilteredTable} name="neighbours" rows=${rows} score=${SCORES[state.metric]}
      extra=${[{ heading: "", kind: "why", cell: whyLink }]} />
    ${indexed_at && !state.at && html`
      <p class="muted">Compared with the vectors of ${brief(new Date(indexed_at).toISOString())} UTC.</p>`}`;
  return html`
    <section id="neighbours" class="card">
      <h2>Nearest neighbours</h2>
      <${Filters}>
        <${Choice} id="metric" label="By" options=${plainOptions(Object.keys(SCORES))} value=${state.metric}
          onChange=${(metric) => go({ metric })} />
      <//>
      <${Reply} of=${found}>${table}<//>
    </section>`;
}
