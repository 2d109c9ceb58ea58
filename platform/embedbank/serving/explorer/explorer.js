import { $, count, day, el, facts, fill, format, link, percent, table } from "./dom.js";
import { drawMap } from "./map.js";

const SHOWN_FEATURES = 12;
const [STORED_KEY, STORED_REASON] = ["team-key", "sign-out-reason"];
const teamKey = () => sessionStorage.getItem(STORED_KEY);
let embeddings = [];
let shown = null; // The description of the version on the page.
let marked = []; // The key looked up, then its neighbours.
let redraw = () => {};

/** Keys are 64-bit integers, and JavaScript's numbers would round the large ones. */
const exactly = (_, value, { source } = {}) =>
  typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(source) ? source : value;

async function call(path, body) {
  const headers = { Authorization: `Bearer ${encodeURI(teamKey())}`, "Content-Type": "application/json" };
  const reply = await fetch(path, body ? { method: "POST", headers, body: JSON.stringify(body) } : { headers });
  const content = JSON.parse(await reply.text(), exactly);
  if (reply.status === 401 && $("explorer").hidden) sessionStorage.removeItem(STORED_KEY);
  else if (reply.status === 401) signOut(content.detail);
  if (!reply.ok) throw new Error(content.detail);
  return content;
}

const refOf = ({ name, version }) => (version ? `${name}@${version}` : name);
const route = (ref, verb = "") => `v1/embeddings/${encodeURIComponent(ref)}${verb}`;

/** A part of the page: `load` fetches and returns what draws it. Errors show inside it, and late replies are dropped. */
function panel(id, load) {
  let latest = 0;
  return async () => {
    const turn = ++latest;
    const error = $(id).querySelector(".error");
    $(id).ariaBusy = "true";
    const draw = await load().catch((problem) => () => (error.textContent = problem.message));
    if (turn !== latest) return;
    error.textContent = "";
    draw();
    $(id).ariaBusy = "false";
  };
}

/** Loads the page afresh, so that nothing of this team is left: no text, drawing, address or reply on its way. */
function signOut(reason = "") {
  sessionStorage.clear();
  sessionStorage.setItem(STORED_REASON, reason);
  $("explorer").hidden = true;
  location.replace(location.pathname);
}

function askForKey() {
  $("sign-in").hidden = false;
  $("sign-in").querySelector(".error").textContent = sessionStorage.getItem(STORED_REASON);
  sessionStorage.removeItem(STORED_REASON);
}

const signIn = panel("sign-in", async () => {
  const listing = await call("v1/embeddings");
  return () => {
    embeddings = listing.embeddings;
    $("team").textContent = listing.team;
    $("team-key").value = "";
    $("sign-in").hidden = true;
    $("explorer").hidden = $("sign-out").hidden = false;
    $("nothing").hidden = embeddings.length > 0;
    drawList();
    if (embeddings.length) showEmbedding();
  };
});

function drawList() {
  const wanted = $("find").value.toLowerCase();
  const matches = embeddings.filter((one) => `${one.name} ${one.description ?? ""}`.toLowerCase().includes(wanted));
  const item = ({ name, count: size, dim }) => {
    const properties = { href: `#${encodeURIComponent(name)}`, ariaCurrent: name === shown?.name ? "page" : null };
    return el("li", {}, el("a", properties, name, el("small", {}, size === null ? "column" : `${count(size)} × ${dim}`)));
  };
  $("embeddings").replaceChildren(...matches.map(item));
}

const showEmbedding = panel("main", async () => {
  const about = await call(route(decodeURIComponent(location.hash.slice(1)) || embeddings[0].name));
  return () => {
    const same = about.name === shown?.name;
    shown = about;
    marked = [];
    $("embedding").hidden = false;
    drawList();
    drawAbout(about);
    if (!same) {
      const features = about.features.map((name) => [name, name]);
      fill($("colour"), [...features, ["", "no colour"]]);
      fill($("filter-feature"), [["", "no filter"], ...features]);
      $("colour").hidden = $("filter").hidden = !features.length;
      $("key").placeholder = about.key;
      $("key").value = about.sample[0] ?? "";
    }
    const others = about.versions.map((one) => one.version).filter((number) => number !== about.version);
    fill($("against"), others.map((number) => [number, `version ${number}`]));
    $("against").value = others.findLast((number) => number < about.version) ?? others[0];
    $("against").form.hidden = !others.length;
    showNeighbours().then(showMap);
    showDiff();
  };
});

function drawAbout(about) {
  $("title").textContent = refOf(about);
  $("description").textContent = about.description ?? "";
  const { key, dim, owner } = about;
  const size = count(about.count);
  $("facts").replaceChildren(...facts({ key, entities: size, dimension: dim, "as of": day(about.as_of), owner }));
  const versions = about.versions.toReversed().map((one) => [
    el("a", { href: `#${encodeURIComponent(`${about.name}@${one.version}`)}` }, `${about.name}@${one.version}`),
    day(one.as_of),
    count(one.count),
    one.method,
    one.sources.join(", ") || null,
    el("span", { className: `badge ${one.state}` }, one.state),
  ]);
  $("versions").replaceChildren(table(["version", "as of", "entities", "method", "made from", "state"], versions));
  const consumers = [
    ...about.models.map((one) => ["model", one.model, one.follows ? "follows" : `keeps ${one.versions.join(", ")}`]),
    ...about.teams.map((one) => ["team", one.team, `${one.access}, ${count(one.requests)} requests`]),
  ];
  $("consumers").replaceChildren(table(["kind", "name", "how"], consumers));
}

function pick(key) {
  $("key").value = key;
  showNeighbours().then(showMap);
}

function drawVector(vector) {
  const largest = Math.max(...vector.map(Math.abs)) || 1;
  const cells = vector.map((value) => {
    const cell = el("i", { title: format(value) });
    cell.style.background = `hsl(${value < 0 ? 10 : 222} 70% 54% / ${Math.abs(value) / largest})`;
    return cell;
  });
  return el("div", { className: "vector" }, ...cells);
}

const showNeighbours = panel("near", async () => {
  const keys = [$("key").value];
  const show = shown.features.slice(0, SHOWN_FEATURES);
  const filter = { [$("filter-feature").value]: { [$("filter-test").value]: $("filter-value").value } };
  const where = $("filter-feature").value ? filter : null;
  marked = [];
  $("entity").replaceChildren();
  $("neighbours").replaceChildren();
  const { vectors, status } = await call(route(refOf(shown), "/lookup"), { keys });
  if (status[0] !== "found") throw new Error(`${refOf(shown)} does not hold ${keys[0]}. Its status is ${status[0]}.`);
  const [near, own] = await Promise.all([
    call(route(refOf(shown), "/neighbours"), { keys, k: 10, metric: $("metric").value, where, show }),
    show.length && call("get-online-features", { features: show, entities: { [shown.key]: keys }, full_feature_names: true }),
  ]);
  return () => {
    const found = near.neighbours[0];
    marked = [...keys, ...found.map((one) => String(one.key))];
    $("entity").replaceChildren(drawVector(vectors[0]));
    const first = [el("strong", {}, keys[0]), "", ...(own ? own.results.slice(1).map((one) => one.values[0]) : [])];
    const rows = found.map((one) => [
      link(one.key, () => pick(one.key)),
      one.score?.toFixed(3),
      ...show.map((name) => one.features[name]),
    ]);
    const headings = show.map((name) => el("span", { title: name }, name.slice(name.indexOf(":") + 1)));
    const score = $("metric").value === "l2" ? "distance" : "score";
    $("neighbours").replaceChildren(table([shown.key, score, ...headings], [first, ...rows]));
  };
});

const showMap = panel("atlas", async () => {
  const keys = marked;
  const map = await call(route(refOf(shown), "/map"), { keys, method: $("method").value, colour: $("colour").value || null });
  return () => {
    const variance = map.explained === null ? "" : `, ${percent(map.explained)} of the variance`;
    $("map-note").textContent = `${count(map.keys.length)} entities${variance}`;
    (redraw = () => drawMap(map, keys.length, pick))();
  };
});

const showDiff = panel("changes", async () => {
  $("diff").replaceChildren();
  if (!$("against").value) return () => $("diff").append(el("p", { className: "muted" }, "There is no other version."));
  const diff = await call(route(refOf(shown), `/diff?against=${$("against").value}`));
  const summary = {
    "neighbours kept": percent(diff.overlap),
    "keys gained": count(diff.gained),
    "keys lost": count(diff.lost),
    drift: diff.drift?.toFixed(3),
    "before alignment": diff.raw_drift?.toFixed(3),
  };
  const moved = diff.moved.map((one) => [link(one.key, () => pick(one.key)), one.drift.toFixed(3)]);
  return () =>
    $("diff").replaceChildren(el("dl", { className: "facts" }, ...facts(summary)), table(["moved most", "drift"], moved));
});

$("sign-in").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem(STORED_KEY, $("team-key").value.trim());
  signIn();
};
$("search").onsubmit = (event) => {
  event.preventDefault();
  pick($("key").value);
};
$("sign-out").onclick = () => signOut();
$("find").oninput = drawList;
$("map-options").onchange = showMap;
$("against").onchange = showDiff;
onhashchange = () => embeddings.length && showEmbedding();
onpageshow = (event) => event.persisted && location.reload(); // Back would bring up the page as a former team left it.
onresize = () => redraw();
if (teamKey()) signIn().then(() => ($("sign-in").hidden = !$("explorer").hidden));
else askForKey();
