// A list of entities with their features, which can be selected, opened and downloaded.
import { opening, select } from "../address.js";
import { refOf } from "../api.js";
import { downloadCsv } from "../csv.js";
import { count } from "../format.js";
import { useScope } from "../scope.js";
import { html, useEffect, useState } from "../ui.js";
import { FeatureName, Link, Measure, Table, Value } from "./parts.js";

const PAGE_ROWS = 100;
const LONG_TEXT = 40; // Characters from which a column wraps. A UUID has 36, and stays on one line.

/**
 * `rows` are `{key, score, features}`. `name` names the table and its download, and `score` is the heading of the
 * scores, if there are any. Features in `first` come before the others. `extra` columns stand after the score.
 */
export function EntityTable({ name, rows, score, first = [], extra = [], isMarked = true }) {
  const { about, state, show, setListed } = useScope();
  const [limit, setLimit] = useState(PAGE_ROWS);
  const keys = rows.map((row) => String(row.key));
  useEffect(() => {
    if (!isMarked) return;
    setListed(keys);
    return () => setListed([]);
  }, [rows]);

  const features = [...new Set([...first.filter((feature) => show.includes(feature)), ...show])];
  const selected = new Set(state.selected);
  const checkbox = (label, some) => html`
    <input type="checkbox" aria-label=${label} checked=${some.every((key) => selected.has(key))}
      onChange=${(event) => select(some, event.target.checked)} />`;
  const columns = [
    { heading: checkbox("Select all", keys), kind: "tick", cell: ({ key }) => checkbox(`Select ${key}`, [`${key}`]) },
    { heading: about.key, kind: "key", cell: ({ key }) => html`<${Link} to=${opening(String(key))}>${key}<//>` },
    ...(score ? [{ heading: score, kind: "number", cell: (row) => html`<${Measure} of=${row.score} />` }] : []),
    ...extra,
    ...features.map((feature) => featureColumn(feature, rows)),
  ];

  function download() {
    const header = [about.key, ...(score ? [score] : []), ...features];
    const cells = (row) => [row.key, ...(score ? [row.score] : []), ...features.map((one) => row.features[one])];
    downloadCsv(`${refOf(about.name, about.version)} ${name}`, header, rows.map(cells));
  }

  return html`
    <${Table} label=${name} columns=${columns} rows=${rows.slice(0, limit)} />
    <div class="actions">
      ${rows.length > limit && html`
        <button onClick=${() => setLimit(limit + PAGE_ROWS)}>Show more of ${count(rows.length)}</button>`}
      <button class="download" onClick=${download}>Download CSV</button>
    </div>`;
}

function featureColumn(feature, rows) {
  const values = rows.map((row) => row.features[feature]);
  let kind = "short";
  if (values.some((value) => typeof value === "number")) kind = "number";
  else if (values.some((value) => value?.length >= LONG_TEXT)) kind = "long";
  const heading = html`<${FeatureName} feature=${feature} />`;
  return { heading, kind, cell: (row) => html`<${Value} of=${row.features[feature]} />` };
}
