// The scatter plot and its legend.
import { $, el, format } from "./dom.js";

const CATEGORIES = ["#4269d0", "#efb118", "#ff725c", "#3ca951", "#a463f2", "#6cc5b0", "#ff8ab7", "#9c6b4e"];
const OTHER = "#a5abb5";
const MARGIN = 14;
const ramp = (share) => `hsl(${265 - 220 * share} 70% ${40 + 12 * share}%)`;

/** How to paint each value, and the legend's entries: by rank for numbers, else by the commonest categories. */
function palette(values) {
  const present = values.filter((value) => value !== null);
  const counts = new Map();
  for (const value of present) counts.set(value, (counts.get(value) ?? 0) + 1);
  const gaps = present.length < values.length;
  if (counts.size > CATEGORIES.length && present.every((value) => typeof value === "number")) {
    present.sort((a, b) => a - b);
    const rank = new Map(present.map((value, at) => [value, at / (present.length - 1)]));
    const paint = (value) => (value === null ? OTHER : ramp(rank.get(value)));
    const stops = new Set([0, 0.25, 0.5, 0.75, 1].map((share) => present[Math.round(share * (present.length - 1))]));
    return { paint, legend: [...stops, ...(gaps ? [null] : [])].map((value) => [value ?? "none", paint(value)]) };
  }
  const common = [...counts.keys()].sort((a, b) => counts.get(b) - counts.get(a)).slice(0, CATEGORIES.length);
  const legend = common.map((value, at) => [value, CATEGORIES[at]]);
  if (gaps || counts.size > common.length) legend.push([counts.size > common.length ? "other" : "none", OTHER]);
  return { paint: (value) => CATEGORIES[common.indexOf(value)] ?? OTHER, legend };
}

function scale(values, length) {
  const low = Math.min(...values);
  const span = Math.max(...values) - low || 1;
  return values.map((value) => MARGIN + ((value - low) / span) * (length - 2 * MARGIN));
}

/** Draw a reply of the map route. Its first `marked` points are the entity looked up and its neighbours. */
export function drawMap(map, marked, onPick) {
  const canvas = $("map");
  const { width, height } = canvas.getBoundingClientRect();
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.strokeStyle = getComputedStyle(canvas).color;
  const [xs, ys] = [scale(map.x, width), scale(map.y, height)];
  const { paint, legend } = map.colour ? palette(map.colour) : { paint: () => CATEGORIES[0], legend: [] };

  for (let at = map.keys.length - 1; at >= 0; at--) {
    pen.beginPath();
    pen.arc(xs[at], ys[at], at >= marked ? 2.4 : at ? 4 : 7, 0, 2 * Math.PI);
    pen.globalAlpha = at >= marked ? 0.7 : 1;
    pen.fillStyle = paint(map.colour?.[at]);
    pen.fill();
    pen.lineWidth = at ? 1.2 : 2.5;
    if (at < marked) pen.stroke();
  }
  $("legend").replaceChildren(
    ...legend.map(([value, colour]) => {
      const swatch = el("i");
      swatch.style.background = colour;
      return el("span", {}, swatch, format(value));
    }),
  );

  const under = (event) => {
    const distances = xs.map((x, at) => Math.hypot(x - event.offsetX, ys[at] - event.offsetY));
    const least = Math.min(...distances);
    return least < 10 ? distances.indexOf(least) : -1;
  };
  canvas.onmousemove = (event) => {
    const at = under(event);
    canvas.style.cursor = at < 0 ? "" : "pointer";
    canvas.title = at < 0 ? "" : `${map.keys[at]}${map.colour ? `: ${format(map.colour[at])}` : ""}`;
  };
  canvas.onclick = (event) => under(event) >= 0 && onPick(map.keys[under(event)]);
}
