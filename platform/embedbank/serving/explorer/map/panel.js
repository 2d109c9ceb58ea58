// The map's card: its controls, which points it has and how they are coloured, and the legend.
import { DEFAULTS, go } from "../address.js";
import { count, entities, percent } from "../format.js";
import { useReply } from "../replies.js";
import { useScope } from "../scope.js";
import { html, useMemo } from "../ui.js";
import { Choice, plainOptions, Reply, Swatch } from "../views/parts.js";
import { colourScale } from "./colours.js";
import { ROLES } from "./drawing.js";
import { normalised } from "./geometry.js";
import { Plot } from "./plot.js";

const METHODS = [["pca", "PCA"], ["tsne", "t-SNE"]];
const PILE = Object.keys(ROLES);

/** `listed` are the keys in the table beside the map. On the tab of segments, those are the colours. */
export function MapPanel({ listed }) {
  const { about, state, request } = useScope();
  const bySegment = state.tab === "segments";
  const options = { method: state.method, ...(bySegment ? { segments: state.segments } : { colour: state.colour }) };
  const sample = useReply(request("map", options));

  // The sample stays while the reader moves between entities. Only those that it lacks are asked for.
  const chosen = state.tab === "neighbours" ? state.entity : null;
  const sampled = useMemo(() => new Set(sample.value?.keys.map(String)), [sample.value]);
  const keys = [...new Set([chosen, ...listed, ...state.selected])].filter((key) => key !== null && !sampled.has(key));
  const added = useReply(sample.value && keys.length ? request("map", { ...options, keys, sample: false }) : null);
  const coloured = useMemo(() => sample.value && colour(sample.value, added.value), [sample.value, added.value]);

  const listedKeys = new Set(listed);
  const selectedKeys = new Set(state.selected);
  function roleOf({ key, value }) {
    if (key === chosen) return "chosen";
    if (bySegment && state.segment !== null && value !== state.segment) return "faded";
    if (selectedKeys.has(key)) return "selected";
    return listedKeys.has(key) ? "listed" : "plain";
  }
  function plot(map) {
    const points = coloured.points.map((point) => ({ ...point, role: roleOf(point) }));
    const part = map.keys.length < about.count ? `${count(map.keys.length)} of ` : "";
    const variance = map.explained === null ? "" : `, ${percent(map.explained)} of the variance`;
    return html`
      <${Plot} points=${points.sort((a, b) => PILE.indexOf(a.role) - PILE.indexOf(b.role))}>
        <p id="map-note" class="muted">${part}${entities(about.count)}${variance}</p>
      <//>
      <ul id="legend">${coloured.entries.map((one) => html`<li><${Swatch} ...${one} />${one.label}</li>`)}</ul>
      ${added.error && html`<${Reply} of=${added} />`}`;
  }

  return html`
    <section id="atlas" class="card" aria-label="Map">
      <div class="controls">
        <${Choice} id="method" label="Map" options=${METHODS} value=${state.method}
          onChange=${(method) => go({ method, camera: DEFAULTS.camera })} />
        ${!bySegment && about.features.length > 0 && html`
          <${Choice} id="colour" label="Colour" options=${[[null, "None"], ...plainOptions(about.features)]}
            value=${state.colour} onChange=${(feature) => go({ colour: feature })} />`}
      </div>
      <${Reply} of=${sample}>${plot}<//>
    </section>`;
}

/** Join the replies for the sample and for the added keys into coloured `points`, with the legend's `entries`. */
function colour(sample, added) {
  const pointsOf = ({ keys, x, y, colour: values }) =>
    keys.map((key, at) => ({ key: String(key), x: x[at], y: y[at], value: values?.[at] }));
  const points = normalised([sample, added].filter(Boolean).flatMap(pointsOf));
  const { paint, entries } = colourScale(sample.legend, points.map((point) => point.value));
  return { points: points.map((point) => ({ ...point, colour: paint(point.value) })), entries };
}
