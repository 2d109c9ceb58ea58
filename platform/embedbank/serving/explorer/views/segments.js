// Clusters of the entities, and what sets each apart.
import { go } from "../address.js";
import { refOf } from "../api.js";
import { downloadCsv } from "../csv.js";
import { entities, percent } from "../format.js";
import { category } from "../map/colours.js";
import { useReply } from "../replies.js";
import { useScope } from "../scope.js";
import { html, useEffect, useState } from "../ui.js";
import { EntityTable } from "./entity_table.js";
import { Choice, FeatureName, Link, plainOptions, Reply, Swatch, Table, Value } from "./parts.js";

const COUNTS = [2, 3, 4, 5, 6, 8, 10, 15, 20];
const BRIEF_DIFFERENCES = 3;

export function Segments() {
  const { state, request } = useScope();
  const found = useReply(request("segments", { count: state.segments }));
  return html`
    <div class="title">
      <${Choice} id="segment-count" label="Segments" options=${plainOptions(COUNTS)} value=${state.segments}
        onChange=${(segments) => go({ segments, segment: null })} />
      ${found.value && html`<${Download} />`}
    </div>
    <${Reply} of=${found}>${({ segments }) => segments.map((one) => html`<${Segment} ...${one} />`)}<//>`;
}

/** Every entity's segment is fetched only once the button is pressed. */
function Download() {
  const { about, state, request } = useScope();
  const [isWanted, setWanted] = useState(false);
  const all = useReply(isWanted ? request("segments", { count: state.segments, members: true }) : null);
  useEffect(() => {
    if (!all.value) return;
    const { members, segments } = all.value;
    const rows = members.segments.map((number, at) => [members.keys[at], number, segments[number].name]);
    downloadCsv(`${refOf(about.name, about.version)} segments`, [about.key, "segment", "segment_name"], rows);
    setWanted(false);
  }, [all.value]);
  if (isWanted && !all.value) return html`<${Reply} of=${all} />`;
  return html`<button class="download" onClick=${() => setWanted(true)}>Download CSV</button>`;
}

const amountOrShare = (row, amount) => (row.value === null ? html`<${Value} of=${amount} />` : percent(amount));
const COLUMNS = [
  { heading: "what sets it apart", cell: (row) => html`<${Difference} ...${row} />` },
  { heading: "here", kind: "number", cell: (row) => amountOrShare(row, row.inside) },
  { heading: "others", kind: "number", cell: (row) => amountOrShare(row, row.outside) },
];

function Difference({ feature, value, text }) {
  const name = html`<${FeatureName} feature=${feature} />`;
  if (value !== null) return html`${name} is <b>${String(value)}</b>`;
  return html`${name} is <b>${text.replace(feature, "")}</b> <small>(median)</small>`;
}

function Segment({ segment, size, differences, sample }) {
  const { about, state } = useScope();
  const isOpen = state.segment === segment;
  const rows = isOpen ? differences : differences.slice(0, BRIEF_DIFFERENCES);
  return html`
    <section class=${`card segment ${isOpen ? "open" : ""}`}>
      <div class="title">
        <h2>
          <${Swatch} colour=${category(segment)} />Segment ${segment}
          ${" "}<small>${entities(size)}, ${percent(size / about.count)}</small>
        </h2>
        <${Link} to=${{ segment: isOpen ? null : segment }} aria-expanded=${isOpen}>
          ${isOpen ? "Close" : "Look closer"}
        <//>
      </div>
      ${rows.length
        ? html`<${Table} label=${`Segment ${segment}`} columns=${COLUMNS} rows=${rows} />`
        : html`<p class="muted">Nothing sets it apart in the tables that this team may read.</p>`}
      ${isOpen && html`<${Sample} keys=${sample} />`}
    </section>`;
}

function Sample({ keys }) {
  const { show, request } = useScope();
  const described = useReply(request("features", { keys, show }));
  return html`
    <h3>Some of them, at random</h3>
    <${Reply} of=${described}>${(reply) => html`<${EntityTable} name="sample" rows=${reply.entities} />`}<//>`;
}
