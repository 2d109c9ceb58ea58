// The scatter plot, and what the mouse, a finger and the keyboard do on it.
import { adjust, DEFAULTS, go, opening, toggle } from "../address.js";
import { useScope } from "../scope.js";
import { html, useLayoutEffect, useRef, useState } from "../ui.js";
import { draw } from "./drawing.js";
import { distance, isInside, nearest, nextTowards, panned, revealing, toPixels, under, zoomed } from "./geometry.js";
import { Tooltip } from "./tooltip.js";

const ZOOM_STEP = 1.5;
const WHEEL_PX_PER_DOUBLING = 300;
const CLICK_PX = 4; // A press that moves less than this is a click.
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const KEYS_HELP = "Arrows move between entities, Enter opens one, Space selects it, and + − 0 zoom.";

/** `points` are `{key, x, y, colour, role}` in the map's units, bottom first. `children` go under the plot. */
export function Plot({ points, children }) {
  const { camera, selected, entity } = useScope().state;
  const canvas = useRef(null);
  const size = useSize(canvas);
  const [cursorKey, setCursorKey] = useState(null);
  const [isLassoTool, setLassoTool] = useState(false);
  const [drag, setDrag] = useState(null); // `{camera, path, isLasso}`, where `camera` is that of its start.
  const placed = points.map((point) => toPixels(point, camera, size));
  const cursor = placed.find((point) => point.key === cursorKey);
  useLayoutEffect(() => draw(canvas.current, size, placed, cursor, drag?.isLasso && drag.path));

  const pixelOf = (event) => ({ x: event.offsetX, y: event.offsetY });
  const zoom = (factor, fixed) => adjust({ camera: zoomed(camera, factor, size, fixed) });
  const reset = () => adjust({ camera: DEFAULTS.camera });

  function press(event) {
    if (event.button !== 0) return;
    canvas.current.setPointerCapture(event.pointerId);
    setDrag({ camera, path: [pixelOf(event)], isLasso: isLassoTool || event.shiftKey });
  }

  function move(event) {
    const pixel = pixelOf(event);
    setCursorKey(drag ? null : under(placed, pixel)?.key);
    if (!drag) return;
    setDrag({ ...drag, path: [...drag.path, pixel] });
    const [start] = drag.path;
    if (!drag.isLasso) adjust({ camera: panned(drag.camera, pixel.x - start.x, pixel.y - start.y, size) });
  }

  function release(event) {
    if (!drag) return;
    setDrag(null);
    if (drag.path.every((pixel) => distance(pixel, drag.path[0]) < CLICK_PX)) {
      const point = under(placed, pixelOf(event));
      if (point && drag.isLasso) toggle(point.key);
      else if (point) go(opening(point.key));
    } else if (drag.isLasso) {
      const caught = placed.filter((point) => isInside(point, drag.path)).map((point) => point.key);
      if (caught.length) go({ tab: "lookalikes", selected: [...selected, ...caught] });
    }
  }

  function wheel(event) {
    event.preventDefault();
    zoom(2 ** (-event.deltaY / WHEEL_PX_PER_DOUBLING), pixelOf(event));
  }

  function step(direction) {
    const centre = { x: size.width / 2, y: size.height / 2 };
    const first = placed.find((point) => point.key === entity) ?? nearest(placed, centre);
    const next = cursor ? nextTowards(placed, cursor, direction) : first;
    if (!next) return;
    setCursorKey(next.key);
    adjust({ camera: revealing(camera, next, size) });
  }

  function type(event) {
    const actions = {
      Enter: () => cursor && go(opening(cursor.key)),
      " ": () => cursor && toggle(cursor.key),
      Escape: () => setCursorKey(null),
      "+": () => zoom(ZOOM_STEP, cursor),
      "=": () => zoom(ZOOM_STEP, cursor),
      "-": () => zoom(1 / ZOOM_STEP, cursor),
      0: reset,
    };
    const action = event.key in ARROWS ? () => step(ARROWS[event.key]) : actions[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }

  const mode = isLassoTool ? "lassoing" : camera.scale > 1 ? "zoomed" : "";
  return html`
    <div class="plot">
      <canvas id="map" ref=${canvas} class=${`${mode} ${cursor ? "pointing" : ""}`} tabindex="0" role="application"
        aria-label=${`A map of the entities. ${KEYS_HELP}`} onPointerDown=${press} onPointerMove=${move}
        onPointerUp=${release} onPointerCancel=${() => setDrag(null)} onPointerLeave=${() => setCursorKey(null)}
        onWheel=${wheel} onKeyDown=${type} onBlur=${() => setCursorKey(null)} />
      <p class="keys-help" aria-hidden="true">${KEYS_HELP}</p>
      <div aria-live="polite">${cursor && html`<${Tooltip} point=${cursor} size=${size} />`}</div>
    </div>
    <div class="under-plot">
      ${children}
      <div class="tools">
        <button id="lasso" aria-pressed=${isLassoTool} title="Draw round entities to select them, or Shift and drag."
          onClick=${() => setLassoTool(!isLassoTool)}>Lasso</button>
        <button id="zoom-in" aria-label="Zoom in" onClick=${() => zoom(ZOOM_STEP)}>+</button>
        <button id="zoom-out" aria-label="Zoom out" onClick=${() => zoom(1 / ZOOM_STEP)}>−</button>
        <button id="zoom-reset" disabled=${camera.scale === 1} onClick=${reset}>Fit</button>
      </div>
    </div>`;
}

/** An element's size. It is also a new object after a change between light and dark, which needs a redraw too. */
function useSize(element) {
  const [size, setSize] = useState({ width: 0, height: 0 });
  useLayoutEffect(() => {
    const measure = () => setSize({ width: element.current.clientWidth, height: element.current.clientHeight });
    const observer = new ResizeObserver(measure);
    const scheme = matchMedia("(prefers-color-scheme: dark)");
    observer.observe(element.current);
    scheme.addEventListener("change", measure);
    return () => {
      observer.disconnect();
      scheme.removeEventListener("change", measure);
    };
  }, []);
  return size;
}
