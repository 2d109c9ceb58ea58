// What two entities have in common.
import { go } from "../address.js";
import { percent } from "../format.js";
import { useReply } from "../replies.js";
import { useScope } from "../scope.js";
import { html, useEffect, useRef } from "../ui.js";
import { FeatureName, Reply, Table } from "./parts.js";

const COLUMNS = [
  { heading: "feature", kind: "short", cell: (row) => html`<${FeatureName} feature=${row.feature} />` },
  { heading: "both have", cell: (row) => row.in_common },
  { heading: "share of all entities", kind: "number", cell: (row) => percent(row.share) },
];

export function Why({ first, second }) {
  const compared = useReply(useScope().request("why", { first, second }));
  const card = useRef(null);
  useEffect(() => {
    card.current.scrollIntoView({ block: "nearest" }); // The link that opened it may be far down a table.
  }, [compared.value]);
  const table = ({ shared }) =>
    shared.length
      ? html`<${Table} label="In common" columns=${COLUMNS} rows=${shared} />`
      : html`<p class="muted">They share nothing unusual in the tables that this team may read.</p>`;
  return html`
    <section id="why" class="card" ref=${card}>
      <div class="title">
        <h2>What ${first} and ${second} share, rarest first</h2>
        <button onClick=${() => go({ why: null })}>Close</button>
      </div>
      <${Reply} of=${compared}>${table}<//>
    </section>`;
}
