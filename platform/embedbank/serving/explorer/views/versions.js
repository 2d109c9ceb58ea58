// The versions of an embedding, what changed between two of them, and who uses it.
import { go, opening, pinning } from "../address.js";
import { embeddingPath, refOf } from "../api.js";
import { asOf, count, counted, percent } from "../format.js";
import { useReply } from "../replies.js";
import { useScope } from "../scope.js";
import { html } from "../ui.js";
import { Choice, Facts, Link, Measure, Reply, Table } from "./parts.js";

export function Versions() {
  const { about } = useScope();
  if (!about.versions.length) {
    return html`<p class="card muted">These vectors are a column of a table, so they have no versions.</p>`;
  }
  const link = (one) => html`<${Link} to=${pinning(one)}>${refOf(about.name, one.version)}<//>`;
  const columns = [
    { heading: "version", kind: "short", cell: link },
    { heading: "state", cell: (one) => html`<span class=${`badge ${one.state}`}>${one.state}</span>` },
    { heading: "as of", kind: "short", cell: (one) => asOf(one.as_of) },
    { heading: "entities", kind: "number", cell: (one) => count(one.count) },
    { heading: "space", kind: "number", cell: (one) => one.space },
    { heading: "method", cell: (one) => one.method },
    { heading: "made from", cell: (one) => one.sources.join(", ") },
  ];
  return html`
    <section id="versions" class="card">
      <h2>Versions</h2>
      <${Table} label="Versions" columns=${columns} rows=${about.versions.toReversed()}
        rowAttributes=${(one) => ({ class: one.version === about.version ? "chosen" : null })} />
    </section>
    ${about.versions.length > 1 && html`<${Changes} />`}
    <${Consumers} />`;
}

/** Earliest first: by what each version knew, and then by when it was stored. Static versions knew no dates. */
const byAge = (a, b) => (Date.parse(a.as_of) || 0) - (Date.parse(b.as_of) || 0) || a.version - b.version;

/** The comparison always runs from the older version to the newer, whichever of them is on the page. */
function Changes() {
  const { about, state } = useScope();
  const numbers = about.versions.toSorted(byAge).map((one) => one.version);
  const others = numbers.filter((number) => number !== about.version);
  const before = numbers[numbers.indexOf(about.version) - 1];
  const other = others.includes(state.against) ? state.against : (before ?? others[0]);
  const [older, newer] = numbers.filter((number) => number === other || number === about.version);
  const compared = useReply({ path: embeddingPath(about.name, newer, `/diff?against=${older}`) });
  return html`
    <section id="changes" class="card">
      <div class="title">
        <h2>From ${refOf(about.name, older)} to ${refOf(about.name, newer)}</h2>
        <${Choice} id="against" label="Compare with" value=${other} onChange=${(against) => go({ against })}
          options=${others.toReversed().map((number) => [number, refOf(about.name, number)])} />
      </div>
      <${Reply} of=${compared}>${(diff) => html`<${Diff} diff=${diff} />`}<//>
    </section>`;
}

function Diff({ diff }) {
  const pairs = [
    ["neighbours kept", percent(diff.overlap)],
    ["keys gained", count(diff.gained)],
    ["keys lost", count(diff.lost)],
    ["drift after alignment", html`<${Measure} of=${diff.drift} />`],
    ["drift as stored", html`<${Measure} of=${diff.raw_drift} />`],
  ];
  const columns = [
    { heading: "moved most", kind: "key", cell: ({ key }) => html`<${Link} to=${opening(String(key))}>${key}<//>` },
    { heading: "drift", kind: "number", cell: ({ drift }) => html`<${Measure} of=${drift} />` },
  ];
  return html`
    <${Facts} pairs=${pairs} />
    <p class="muted">Drift is a cosine distance: 0 for the same direction, 1 for an unrelated one.</p>
    ${diff.moved.length > 0 && html`<${Table} label="Moved most" columns=${columns} rows=${diff.moved} />`}`;
}

function Consumers() {
  const { about } = useScope();
  const teamUse = ({ access, pinned, requests }) =>
    `${access}${pinned ? `, pinned to release ${pinned}` : ""}, ${counted(requests, "request", "requests")}`;
  const rows = [
    ...about.models.map((one) => ["model", one.model, one.follows ? "follows" : `keeps ${one.versions.join(", ")}`]),
    ...about.teams.map((one) => ["team", one.team, teamUse(one)]),
  ];
  const columns = ["kind", "name", "how"].map((heading, position) => ({ heading, cell: (row) => row[position] }));
  return html`
    <section id="consumers" class="card">
      <h2>Used by</h2>
      <${Table} label="Used by" columns=${columns} rows=${rows} />
    </section>`;
}
