// Small parts that several views use.
import { addressWith, go } from "../address.js";
import { brief, exact, measure, splitFeature } from "../format.js";
import { useScope } from "../scope.js";
import { html } from "../ui.js";

/**
 * A link to the state with the changes `to`. With a modifier key the browser handles it, as for a new tab.
 * Its address is worked out only when it is reached: with a large selection, that is too slow for every row.
 */
export function Link({ to, children, ...attributes }) {
  function follow(event) {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(to);
  }
  const aim = (event) => event.currentTarget.setAttribute("href", addressWith(to));
  return html`<a href="#" onPointerDown=${aim} onFocus=${aim} onClick=${follow} ...${attributes}>${children}</a>`;
}

/** A labelled drop-down. `options` are `[value, label, isDisabled]`, and values keep their type. */
export function Choice({ label, options, value, onChange, hideLabel = false, ...attributes }) {
  const listed = options.some(([one]) => one === value) ? options : [...options, [value, exact(value)]];
  const choose = (event) => onChange(listed[event.target.selectedIndex][0]);
  return html`
    <label class="field">
      <span class=${hideLabel ? "spoken" : null}>${label}</span>
      <select value=${String(value)} onChange=${choose} ...${attributes}>
        ${listed.map(([one, text, isOff]) => html`<option value=${String(one)} disabled=${isOff}>${text}</option>`)}
      </select>
    </label>`;
}

/** Options whose labels are their values. */
export const plainOptions = (values) => values.map((value) => [value, String(value)]);

/** A reply of `useReply`: a sign of waiting, its error, or what the function `children` makes of its value. */
export function Reply({ of: reply, children }) {
  if (reply.value) return children(reply.value);
  if (!reply.error) return html`<p class="waiting" role="status">Loading…</p>`;
  const isRefusal = reply.error.status === 404 || reply.error.status === 422;
  return html`
    <p class="error" role="alert">
      ${reply.error.message} ${!isRefusal && html`<button onClick=${reply.retry}>Try again</button>`}
    </p>`;
}

/** A value, rounded unless the state asks for all digits. Its tooltip has them in any case. */
export function Value({ of: value, rounded = brief }) {
  const full = exact(value);
  const shown = useScope().state.digits === "all" ? full : rounded(value);
  return html`<span title=${shown === full ? null : full}>${shown}</span>`;
}

export const Measure = ({ of: value }) => html`<${Value} of=${value} rounded=${measure} />`;

/** A feature's column with its table, since two tables may use one name. */
export function FeatureName({ feature }) {
  const { table, column } = splitFeature(feature);
  return html`<span class="feature"><small>${table}</small> ${column}</span>`;
}

export const Swatch = ({ colour }) => html`<i class="swatch" style=${{ background: colour }} />`;

/** Labelled values side by side. `pairs` are `[label, value]`. */
export function Facts({ pairs }) {
  const fact = ([label, value]) => html`<div><dt>${label}</dt><dd>${value}</dd></div>`;
  return html`<dl class="facts">${pairs.map(fact)}</dl>`;
}

/** A table that scrolls sideways. A column is `{heading, cell(row), kind}`, where `kind` is its cells' class. */
export function Table({ label, columns, rows, rowAttributes = () => ({}) }) {
  const headings = columns.map((column) => html`<th scope="col" class=${column.kind}>${column.heading}</th>`);
  const cells = (row) => columns.map((column) => html`<td class=${column.kind}>${column.cell(row)}</td>`);
  return html`
    <div class="scroll" tabindex="0" role="region" aria-label=${label}>
      <table>
        <thead><tr>${headings}</tr></thead>
        <tbody>${rows.map((row) => html`<tr ...${rowAttributes(row)}>${cells(row)}</tr>`)}</tbody>
      </table>
    </div>`;
}
