// The page's one state. It lives after the # of the address, so Back, reload and a shared link all restore it.
// The team's key is never part of it.
import { useLayoutEffect, useState } from "./ui.js";

export const TESTS = { "==": "=", "!=": "≠", "<": "<", "<=": "≤", ">": ">", ">=": "≥" };
const WRITE_DELAY_MS = 200; // Browsers refuse an address that changes with every step of a drag.

// A field reads its value from all the texts given for its name, and falls back on the default if they make no sense.
const text = { read: ([given]) => given ?? null, write: (value) => [value] };
const texts = { read: (given) => [...new Set(given)], write: (values) => values };
const choice = (...choices) => ({ ...text, read: ([given]) => (choices.includes(given) ? given : choices[0]) });
const whole = (fallback) => ({ ...text, read: ([given]) => (/^\d{1,9}$/.test(given) ? Number(given) : fallback) });
const camera = {
  read: ([given = ""]) => {
    const [x, y, scale] = given.split("_").map(Number);
    return [x, y, scale].every(Number.isFinite) && scale >= 1 ? { x, y, scale } : { x: 0.5, y: 0.5, scale: 1 };
  },
  write: ({ x, y, scale }) => [[x, y, scale].map((number) => Number(number.toFixed(4))).join("_")],
};
const conditions = {
  read: (given) => given.flatMap(readCondition),
  write: (values) => values.map(({ feature, test, value }) => JSON.stringify([feature, test, value])),
};

function readCondition(given) {
  try {
    const [feature, test, value] = JSON.parse(given).map(String);
    return Object.hasOwn(TESTS, test) ? [{ feature, test, value: value ?? "" }] : [];
  } catch {
    return [];
  }
}

const FIELDS = {
  embedding: text,
  version: whole(null),
  at: text,
  tab: choice("neighbours", "lookalikes", "segments", "versions"),
  q: text,
  entity: text,
  why: text,
  metric: choice("cosine", "dot", "l2"),
  k: whole(10),
  where: conditions,
  segments: whole(6),
  segment: whole(null),
  against: whole(null),
  method: choice("pca", "tsne"),
  colour: text,
  camera,
  digits: choice("rounded", "all"),
  selected: texts,
};

function parse(hash) {
  const given = new URLSearchParams(hash.slice(1));
  return Object.fromEntries(Object.entries(FIELDS).map(([name, field]) => [name, field.read(given.getAll(name))]));
}

export const DEFAULTS = parse("");
let state = parse(location.hash);
let pendingWrite;
let notify = () => {};

/** The address of the present state with some fields changed. Defaults are left out. */
export function addressWith(changes) {
  const next = { ...state, ...changes };
  const pairs = Object.entries(FIELDS).flatMap(([name, field]) => {
    const isDefault = JSON.stringify(next[name]) === JSON.stringify(DEFAULTS[name]);
    return isDefault ? [] : field.write(next[name]).map((value) => [name, value]);
  });
  return `#${new URLSearchParams(pairs)}`;
}

function writeAddress() {
  clearTimeout(pendingWrite);
  history.replaceState(null, "", addressWith({}));
}

/** Change the state as a step that Back undoes. */
export function go(changes) {
  const address = addressWith(changes);
  writeAddress();
  if (address !== location.hash) history.pushState(null, "", address);
  readAddress();
}

/** Change the state within the present step, as typing and dragging do. */
export function adjust(changes) {
  state = { ...state, ...changes };
  notify(state);
  clearTimeout(pendingWrite);
  pendingWrite = setTimeout(writeAddress, WRITE_DELAY_MS);
}

function readAddress() {
  clearTimeout(pendingWrite);
  state = parse(location.hash);
  notify(state);
}

/** Add keys to the selection, or take them out of it. */
export function select(keys, isSelected) {
  const changed = new Set(keys);
  const others = state.selected.filter((key) => !changed.has(key));
  go({ selected: isSelected ? [...others, ...changed] : others });
}

export const toggle = (key) => select([key], !state.selected.includes(key));

/** The changes that show one entity and its neighbours. */
export const opening = (key) => ({ tab: "neighbours", entity: key, q: null, why: null });

/** The changes that pin a version. A date before it is dropped, since that date may not see it. */
export function pinning({ version, as_of }) {
  return { version, at: Date.parse(state.at) < Date.parse(as_of) ? null : state.at };
}

/** The state, for the one component at the root of the page. */
export function useAddress() {
  const [current, setCurrent] = useState(state);
  useLayoutEffect(() => {
    notify = setCurrent;
  }, []);
  return current;
}

addEventListener("popstate", readAddress);
