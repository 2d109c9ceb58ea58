// The selection, and the entities that are most like it.
import { go, select } from "../address.js";
import { refOf } from "../api.js";
import { count, entities } from "../format.js";
import { useReply } from "../replies.js";
import { useScope } from "../scope.js";
import { html } from "../ui.js";
import { EntityTable } from "./entity_table.js";
import { FilteredTable, Filters, useFiltered } from "./filters.js";
import { Reply } from "./parts.js";

export function Lookalikes() {
  const { about, state, show, request } = useScope();
  const described = useReply(state.selected.length ? request("features", { keys: state.selected, show }) : null);
  if (!state.selected.length) {
    return html`
      <section id="selection" class="card">
        <h2>Select some entities</h2>
        <p class="muted">Draw a lasso on the map, tick rows in any table, or paste keys here.</p>
        <${PasteKeys} />
      </section>`;
  }
  const rows = described.value?.entities ?? [];
  const seeds = rows.filter((row) => row.known).map((row) => row.key);
  const unknown = rows.length - seeds.length;
  return html`
    <section id="selection" class="card">
      <div class="title">
        <h2>${entities(state.selected.length)} selected</h2>
        <button id="clear-selection" onClick=${() => go({ selected: [] })}>Clear</button>
      </div>
      ${unknown > 0 && html`
        <p class="notice">${refOf(about.name, about.version)} has no vector for ${count(unknown)} of them.</p>`}
      <details>
        <summary>List them, or add more</summary>
        ${described.value && html`<${EntityTable} name="selection" rows=${rows} isMarked=${false} />`}
        <${PasteKeys} />
      </details>
      ${!described.value && html`<${Reply} of=${described} />`}
    </section>
    ${seeds.length > 0 && html`<${Results} seeds=${seeds} />`}`;
}

function PasteKeys() {
  const { about } = useScope();
  function submit(event) {
    event.preventDefault();
    const lines = event.target.elements.keys.value.split("\n");
    select(lines.map((line) => line.trim()).filter(Boolean), true);
    event.target.reset();
  }
  const label = `One ${about.key} on each line`;
  return html`
    <form class="paste" onSubmit=${submit}>
      <textarea name="keys" rows="3" aria-label=${label} placeholder=${label} required />
      <button>Add to the selection</button>
    </form>`;
}

function Results({ seeds }) {
  const found = useFiltered("lookalikes", { seeds });
  const table = (reply) => html`<${FilteredTable} name="look-alikes" rows=${reply.lookalikes} score="score" />`;
  return html`
    <section id="lookalikes" class="card">
      <h2>Look-alikes</h2>
      <${Filters} />
      <${Reply} of=${found}>${table}<//>
    </section>`;
}
