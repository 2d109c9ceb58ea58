// The colour of each value. It depends only on the server's legend, which is the same for every version and date.
import { brief } from "../format.js";

const CATEGORIES = [
  "#4269d0", "#e8a70c", "#f2604a", "#3ca951", "#a463f2", "#3fbdb0", "#f57fb0", "#9c6b4e", "#7fb2f0", "#a9b821",
];
const GOLDEN_ANGLE = 137.5; // Hues that lie this far apart stay distinct, for more segments than there are categories.
const GREY = "#9aa1ad";

export const category = (position) => CATEGORIES[position] ?? `hsl(${position * GOLDEN_ANGLE} 55% 50%)`;

/** From dark violet at 0 to light yellow at 1. Lightness rises all the way, so the order shows without the hues. */
const ramp = (share) => `oklch(${0.48 + 0.37 * share} 0.16 ${300 - 205 * share})`;

/** A time comes as text, and so does a very large integer. */
const toNumber = (value) => (Number.isNaN(Number(value)) ? Date.parse(value) : Number(value));

/** Returns `paint(value)`, and the `entries` of the legend as `{label, colour}`, for the `values` on the map. */
export function colourScale(legend, values) {
  if (!legend) return { paint: () => category(0), entries: [] };
  const scale = legend.kind === "range" ? rangeScale(legend.values) : categoryScale(legend.values, values);
  const missing = values.includes(null) ? [{ label: "no value", colour: "transparent" }] : [];
  return { paint: (value) => (value === null ? null : scale.paint(value)), entries: [...scale.entries, ...missing] };
}

/** Text goes by the alphabet whatever its case, with "tier 2" before "tier 10". Other values come in order. */
const inReadingOrder = (a, b) => (typeof a === "string" ? a.localeCompare(b, "en", { numeric: true }) : 0);

function categoryScale(categories, values) {
  const colours = new Map(categories.map((value, position) => [value, category(position)]));
  const present = new Set(values);
  const listed = categories.filter((value) => present.has(value)).sort(inReadingOrder);
  const entries = listed.map((value) => ({ label: brief(value), colour: colours.get(value) }));
  if (values.some((value) => value !== null && !colours.has(value))) entries.push({ label: "other", colour: GREY });
  return { paint: (value) => colours.get(value) ?? GREY, entries };
}

/** The stops are quantiles, at even steps of the ramp. Values beyond them get the colours of its ends. */
function rangeScale(stopValues) {
  const stops = stopValues.map(toNumber);
  function paint(value) {
    const number = toNumber(value);
    const above = stops.findIndex((stop) => stop >= number);
    if (above <= 0) return ramp(above === 0 ? 0 : 1);
    const within = (number - stops[above - 1]) / (stops[above] - stops[above - 1]);
    return ramp((above - 1 + within) / (stops.length - 1));
  }
  const signs = { 0: "≤ ", [stops.length - 1]: "≥ " };
  const entry = (value, position) => ({ label: `${signs[position] ?? ""}${brief(value)}`, colour: paint(value) });
  return { paint, entries: stopValues.map(entry) };
}
