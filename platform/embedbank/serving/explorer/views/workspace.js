// The tabs of one version, beside its map.
import { go } from "../address.js";
import { count } from "../format.js";
import { MapPanel } from "../map/panel.js";
import { makeScope, Scope } from "../scope.js";
import { html, useState } from "../ui.js";
import { Lookalikes } from "./lookalikes.js";
import { Neighbours } from "./neighbours.js";
import { Link } from "./parts.js";
import { Segments } from "./segments.js";
import { Versions } from "./versions.js";

const TABS = {
  neighbours: { label: "Neighbours", view: Neighbours },
  lookalikes: { label: "Look-alikes", view: Lookalikes },
  segments: { label: "Segments", view: Segments },
  versions: { label: "Versions", view: Versions },
};

/** Adds to the scope `setListed(keys)`, by which a table has its entities marked on the map. */
export function Workspace({ about, state }) {
  const [listed, setListed] = useState([]);
  const scope = { ...makeScope(about, state), setListed };
  const tabLink = ([tab, { label }]) => html`
    <${Link} id=${`tab-${tab}`} to=${{ tab }} aria-current=${tab === state.tab ? "page" : null}>
      ${label}
      ${tab === "lookalikes" && state.selected.length > 0 && html`<b class="badge">${count(state.selected.length)}</b>`}
    <//>`;
  const toggleDigits = (event) => go({ digits: event.target.checked ? "all" : "rounded" });
  return html`
    <${Scope.Provider} value=${scope}>
      ${scope.unreadable.length > 0 && html`
        <p id="unreadable" class="notice" role="status">
          A filter or colour is left out, because this team cannot read its feature.
          <${Link} to=${{ where: scope.state.where, colour: scope.state.colour }}>Remove it<//>
        </p>`}
      <div class="tabs">
        <nav aria-label="Views">${Object.entries(TABS).map(tabLink)}</nav>
        <label>
          <input id="digits" type="checkbox" checked=${state.digits === "all"} onChange=${toggleDigits} /> All digits
        </label>
      </div>
      <div class="workspace">
        <div class="stack"><${TABS[state.tab].view} /></div>
        <${MapPanel} listed=${listed} />
      </div>
    <//>`;
}
