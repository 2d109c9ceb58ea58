// What every panel shares: the version on the page, and the state as far as it applies to that version.
import { embeddingPath } from "./api.js";
import { createContext, useContext } from "./ui.js";

const MAX_FEATURES = 500; // The server's limit for `show`.
const LIST_TESTS = { "==": "in", "!=": "not in" };

export const Scope = createContext(null);
export const useScope = () => useContext(Scope);

/**
 * `about` is the server's description of the version. The scope adds:
 *
 * - `state`, without the filters and colour whose feature the team cannot read, which are named in `unreadable`;
 * - `show` and `where`, the features and the filter as routes take them;
 * - `request(route, body)`, which asks this very version at the page's date, so that panels never mix versions.
 */
export function makeScope(about, state) {
  const isReadable = (feature) => about.features.includes(feature);
  const named = [...state.where.map((one) => one.feature), state.colour];
  const conditions = state.where.filter((one) => isReadable(one.feature));
  return {
    about,
    state: { ...state, where: conditions, colour: isReadable(state.colour) ? state.colour : null },
    unreadable: [...new Set(named)].filter((feature) => feature !== null && !isReadable(feature)),
    show: about.features.slice(0, MAX_FEATURES),
    where: toWhere(conditions),
    request: (route, body) => ({
      path: embeddingPath(about.name, about.version, `/${route}`),
      body: { ...body, at: state.at },
    }),
  };
}

/** Several = of one feature mean any of those values, and several ≠ none of them. A blank value is no condition. */
function toWhere(conditions) {
  const where = {};
  for (const { feature, test, value } of conditions.filter((one) => one.value !== "")) {
    const tests = (where[feature] ??= {});
    if (test in LIST_TESTS) (tests[LIST_TESTS[test]] ??= []).push(value);
    else tests[test] = value;
  }
  return where;
}
