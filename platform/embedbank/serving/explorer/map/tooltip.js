// The key and first features of the entity under the pointer or the keyboard's cursor.
import { brief } from "../format.js";
import { useReply } from "../replies.js";
import { useScope } from "../scope.js";
import { html } from "../ui.js";
import { FeatureName } from "../views/parts.js";

const FEATURES = 4;
const RESTING_MS = 120; // The pointer crosses many points on its way to one.
const GAP_PX = 14;

export function Tooltip({ point, size }) {
  const { about, state, request } = useScope();
  const show = [...new Set([state.colour, ...about.features])].filter(Boolean).slice(0, FEATURES);
  const described = useReply(show.length ? request("features", { keys: [point.key], show }) : null, RESTING_MS);
  const features = Object.entries(described.value?.entities[0].features ?? {});

  // It opens towards the middle of the plot, so that it stays inside.
  const side = (at, length, near, far) => (at < length / 2 ? [near, at] : [far, length - at]);
  const sides = [side(point.x, size.width, "left", "right"), side(point.y, size.height, "top", "bottom")];
  const style = Object.fromEntries(sides.map(([name, pixels]) => [name, `${pixels + GAP_PX}px`]));
  return html`
    <div class="tooltip" style=${style}>
      <strong>${point.key}</strong>
      ${features.map(([feature, value]) => html`<p><${FeatureName} feature=${feature} /> <b>${brief(value)}</b></p>`)}
    </div>`;
}
