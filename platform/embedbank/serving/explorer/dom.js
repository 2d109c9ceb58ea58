// Building blocks. Strings always become text nodes, so nothing from the store is ever parsed as HTML.

export const $ = (id) => document.getElementById(id);

export function el(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter((child) => child !== null && child !== undefined));
  return node;
}

export function format(value) {
  if (value === null || value === undefined) return "–";
  if (value instanceof Node) return value;
  if (typeof value !== "number") return typeof value === "object" ? JSON.stringify(value) : String(value);
  if (Number.isInteger(value)) return String(value);
  return Math.abs(value) >= 1000 ? value.toFixed(0) : String(Number(value.toPrecision(4)));
}

export const count = (number) => number.toLocaleString("en");
export const percent = (share) => (share === null ? "–" : `${(100 * share).toFixed(0)}%`);
export const day = (time) => (time ? time.replace(/T00:00:00Z$/, "").replace(/T(\d\d:\d\d).*/, " $1") : "static");
export const link = (label, onclick) => el("button", { className: "plain", type: "button", onclick }, String(label));

export function table(headings, rows) {
  const row = (tag, cells) => el("tr", {}, ...cells.map((cell) => el(tag, {}, format(cell))));
  return el("table", {}, el("thead", {}, row("th", headings)), el("tbody", {}, ...rows.map((cells) => row("td", cells))));
}

export function facts(pairs) {
  return Object.entries(pairs).map(([name, value]) => el("div", {}, el("dt", {}, name), el("dd", {}, format(value))));
}

export function fill(select, choices) {
  select.replaceChildren(...choices.map(([value, label]) => el("option", { value }, label)));
}
