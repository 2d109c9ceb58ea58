// Values as text for people.

const SIGNIFICANT_DIGITS = 4;
const UTC_TIME = /^(\d{4}-\d\d-\d\d)T(\d\d:\d\d)(:\d\d(?:\.\d+)?)Z?$/;

/** A value with nothing left out. */
export function exact(value) {
  if (value === null || value === undefined) return "–";
  return typeof value === "object" ? JSON.stringify(value) : String(value);
}

/** A value that is quick to read: fractions are rounded, and times lose their zero seconds or midnight. */
export function brief(value) {
  if (typeof value === "number" && !Number.isInteger(value)) {
    return Math.abs(value) >= 100 ? value.toFixed(2) : String(Number(value.toPrecision(SIGNIFICANT_DIGITS)));
  }
  const [, day, minute, second] = (typeof value === "string" && value.match(UTC_TIME)) || [];
  if (!day) return exact(value);
  if (second !== ":00") return `${day} ${minute}${second.slice(0, 3)}`;
  return minute === "00:00" ? day : `${day} ${minute}`;
}

/** A score or distance. These have equal decimals, so that a column of them lines up. */
export const measure = (number) => number?.toFixed(3) ?? "–";
export const count = (number) => number.toLocaleString("en");
export const counted = (number, one, many) => `${count(number)} ${number === 1 ? one : many}`;
export const entities = (number) => counted(number, "entity", "entities");
export const asOf = (time) => (time ? brief(time) : "static");

export function percent(share) {
  if (share === null) return "–";
  return `${(100 * share).toFixed(share > 0 && share < 0.01 ? 1 : 0)}%`;
}

/** Split "table:column". A column's name may itself have colons. */
export function splitFeature(feature) {
  const colon = feature.indexOf(":");
  return { table: feature.slice(0, colon), column: feature.slice(colon + 1) };
}
