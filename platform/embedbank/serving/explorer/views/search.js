// Finding an entity: by a part of its key or of a feature, and for an embedding of text also by meaning.
import { adjust, go, opening } from "../address.js";
import { count, entities } from "../format.js";
import { TYPING_MS, useReply } from "../replies.js";
import { useScope } from "../scope.js";
import { html, useEffect, useRef } from "../ui.js";
import { EntityTable } from "./entity_table.js";
import { FilteredTable, Filters, useFiltered } from "./filters.js";
import { Reply } from "./parts.js";

const RESULTS = 25;
const fitsFind = (text) => text.length <= 500 && text.split(/\s+/).length <= 20; // The server's limits.

/** The search box. Its results show while it has text, and the first entities while none is chosen. */
export function Search() {
  const { about, state, show, request } = useScope();
  const text = state.q?.trim() ?? "";
  const isPassage = about.encodes_text && !fitsFind(text);
  const isListing = text === "" ? state.entity === null : !isPassage;
  const found = useReply(isListing ? request("find", { text, k: RESULTS, show }) : null, text ? TYPING_MS : 0);

  // Enter opens the best match, also when it is pressed before the matches have come. Where text is searched by
  // meaning, that list is what the reader wants, so only an equal key opens.
  const submitted = useRef(null);
  function openBest() {
    if (submitted.current !== text || !found.value) return;
    submitted.current = null;
    const best = found.value.entities[0]?.key.toString();
    if (best !== undefined && (best === text || !about.encodes_text)) go(opening(best));
  }
  useEffect(openBest, [found.value]);
  function submit(event) {
    event.preventDefault();
    submitted.current = text || null;
    openBest();
  }

  const hint = `Find by ${about.key}${about.features.length ? " or any feature" : ""}`;
  const label = about.encodes_text ? `${hint}, or describe it in words` : hint;
  return html`
    <form role="search" onSubmit=${submit}>
      <input id="search" type="search" aria-label=${label} placeholder=${label} autocomplete="off"
        value=${state.q ?? ""} onInput=${(event) => adjust({ q: event.target.value || null })} />
    </form>
    ${text && about.encodes_text && html`<${ByMeaning} text=${text} />`}
    ${isListing && html`
      <section id="matches" class="card">
        <${Reply} of=${found}>${(matches) => html`<${Matches} text=${text} matches=${matches} />`}<//>
      </section>`}`;
}

function Matches({ text, matches }) {
  const { about } = useScope();
  if (!matches.total) return html`<p class="muted">No key or feature holds “${text}”.</p>`;
  const part = matches.total > RESULTS ? `The first ${count(RESULTS)} of ` : "";
  return html`
    <h2>${part}${entities(matches.total)}${text && ` with “${text}”`}</h2>
    <${EntityTable} name="matches" rows=${matches.entities} first=${matches.matched}
      isMarked=${text !== "" && !about.encodes_text} />`;
}

function ByMeaning({ text }) {
  const found = useFiltered("search", { texts: [text] }, true);
  const table = (reply) => html`<${FilteredTable} name="search" rows=${reply.neighbours[0]} score="similarity" />`;
  return html`
    <section id="by-meaning" class="card">
      <h2>Closest in meaning</h2>
      <${Filters} />
      <${Reply} of=${found}>${table}<//>
    </section>`;
}
