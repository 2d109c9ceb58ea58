// Where points are. In the map's own units they fill the square from 0 to 1. A camera is the `x` and `y` at the centre
// of the plot in those units, with a `scale` from 1. A size is the plot's `width` and `height` in pixels.

const MARGIN_PX = 18;
const MAX_SCALE = 200;
const REACH_PX = 12;

const clamp = (value, low, high) => Math.min(high, Math.max(low, value));

/** Stretch points to fill the map's square. */
export function normalised(points) {
  function stretch(axis) {
    const values = points.map((point) => point[axis]);
    const low = Math.min(...values);
    const span = Math.max(...values) - low;
    return (value) => (span ? (value - low) / span : 0.5);
  }
  const stretchX = stretch("x");
  const stretchY = stretch("y");
  return points.map((point) => ({ ...point, x: stretchX(point.x), y: stretchY(point.y) }));
}

const pixelsPerUnit = ({ scale }, length) => (length - 2 * MARGIN_PX) * scale;

export function toPixels(point, camera, { width, height }) {
  return {
    ...point,
    x: width / 2 + (point.x - camera.x) * pixelsPerUnit(camera, width),
    y: height / 2 + (point.y - camera.y) * pixelsPerUnit(camera, height),
  };
}

/** The camera after the map is dragged by some pixels. It never leaves the map. */
export function panned(camera, dx, dy, { width, height }) {
  const half = 0.5 / camera.scale;
  return {
    x: clamp(camera.x - dx / pixelsPerUnit(camera, width), half, 1 - half),
    y: clamp(camera.y - dy / pixelsPerUnit(camera, height), half, 1 - half),
    scale: camera.scale,
  };
}

/** The camera after zooming by a factor. What is under the pixel `fixed`, by default the centre, stays there. */
export function zoomed(camera, factor, size, fixed = { x: size.width / 2, y: size.height / 2 }) {
  const scale = clamp(camera.scale * factor, 1, MAX_SCALE);
  const shift = 1 - scale / camera.scale;
  return panned({ ...camera, scale }, (fixed.x - size.width / 2) * shift, (fixed.y - size.height / 2) * shift, size);
}

/** The camera after the least move that brings a pixel into view. */
export function revealing(camera, { x, y }, size) {
  const inside = (value, length) => clamp(value, MARGIN_PX, length - MARGIN_PX);
  return panned(camera, inside(x, size.width) - x, inside(y, size.height) - y, size);
}

/** The point of least cost, if that is under `limit`. Of equals the last wins, as it is drawn on top. */
function cheapest(points, cost, limit = Infinity) {
  const costs = points.map(cost);
  const least = Math.min(...costs);
  return least < limit ? points[costs.lastIndexOf(least)] : null;
}

export const distance = (a, b) => Math.hypot(a.x - b.x, a.y - b.y);
export const nearest = (points, pixel) => cheapest(points, (point) => distance(point, pixel));
export const under = (points, pixel) => cheapest(points, (point) => distance(point, pixel), REACH_PX);

/** The next point from `start` in the direction `[dx, dy]`. Straying sideways counts double. */
export function nextTowards(points, start, [dx, dy]) {
  return cheapest(points, ({ x, y }) => {
    const ahead = (x - start.x) * dx + (y - start.y) * dy;
    const aside = Math.abs((x - start.x) * dy - (y - start.y) * dx);
    return ahead > 0 ? ahead + 2 * aside : Infinity;
  });
}

/** Whether a point is inside a polygon: a ray from it crosses an odd number of edges. */
export function isInside({ x, y }, polygon) {
  const crossed = polygon.filter((a, position) => {
    const b = polygon.at(position - 1);
    return a.y > y !== b.y > y && x < a.x + ((y - a.y) / (b.y - a.y)) * (b.x - a.x);
  });
  return crossed.length % 2 === 1;
}
