// One embedding: its heading, the choice of version and date, and what the reader should know about that choice.
import { go, pinning } from "../address.js";
import { embeddingPath, refOf } from "../api.js";
import { asOf, brief, count } from "../format.js";
import { useReply } from "../replies.js";
import { html, useLayoutEffect, useRef, useState } from "../ui.js";
import { Choice, Facts, Link, Reply } from "./parts.js";
import { Workspace } from "./workspace.js";

/** `summary` is its entry in the listing. With a new version or other grants, all that was shown is dropped. */
export function Embedding({ summary, fingerprint, state }) {
  const stamp = JSON.stringify([fingerprint, summary.version, summary.release, summary.space]);
  return html`
    <${NewVersion} summary=${summary} />
    <${Version} key=${stamp} summary=${summary} state=${state} />`;
}

function NewVersion({ summary: { name, version } }) {
  const [seen, setSeen] = useState(version);
  if (seen === version) return null;
  return html`
    <p id="new-version" class="notice" role="status">
      The current version is now ${refOf(name, version)}, and no longer ${refOf(name, seen)}.
      <${Link} to=${{ tab: "versions", version: null, at: null, against: seen }}>See what changed<//>
      <button onClick=${() => setSeen(version)}>Dismiss</button>
    </p>`;
}

function Version({ summary, state }) {
  const query = state.at ? `?${new URLSearchParams({ at: state.at })}` : "";
  const described = useReply({ path: embeddingPath(summary.name, state.version, query) });
  const about = described.value;
  return html`
    <div class="heading">
      <div>
        <h1 id="title">${refOf(summary.name, about?.version)}</h1>
        ${summary.description && html`<p id="description" class="muted">${summary.description}</p>`}
      </div>
      ${about && html`<${Summary} about=${about} />`}
      <${TimeControls} versions=${described.last?.versions ?? []} state=${state} />
    </div>
    <${Reply} of=${described}>${() => html`
      <${TimeNotice} about=${about} current=${summary.version} state=${state} />
      ${about.count > 0 && html`<${Workspace} about=${about} state=${state} />`}`}
    <//>`;
}

function Summary({ about }) {
  const pairs = [["key", about.key], ["entities", count(about.count)], ["dimensions", about.dim]];
  if (about.version) pairs.push(["learned as of", asOf(about.as_of)]);
  if (about.owner) pairs.push(["owner", about.owner]);
  return html`<${Facts} pairs=${pairs} />`;
}

function TimeControls({ versions, state }) {
  const byNumber = new Map(versions.map((one) => [one.version, one]));
  const options = versions.toReversed().map((one) => [one.version, `${one.version} · ${asOf(one.as_of)}`]);
  const chooseVersion = (version) => go(version ? pinning(byNumber.get(version)) : { version });
  return html`
    <div class="controls">
      ${(versions.length > 0 || state.version !== null) && html`
        <${Choice} id="version" label="Version" value=${state.version} onChange=${chooseVersion}
          options=${[[null, state.at ? "That of the date" : "Current"], ...options]} />`}
      <${DateInput} at=${state.at} />
    </div>`;
}

/** The input is written only when the date changes. Writing it on every render would undo a half-typed date. */
function DateInput({ at }) {
  const input = useRef(null);
  useLayoutEffect(() => {
    const day = at?.slice(0, 10) ?? "";
    if (input.current.value !== day) input.current.value = day;
  }, [at]);
  const choose = ({ target }) => target.validity.valid && go({ at: target.value || null, version: null });
  return html`
    <label class="field">
      <span>As of (UTC)</span>
      <input id="at" type="date" min="1700-01-01" max="2250-12-31" ref=${input} onChange=${choose} />
    </label>`;
}

/** Says which time the features are from, whenever that is not the obvious one. */
function TimeNotice({ about, current, state }) {
  const notice = (text, link) => html`<p id="time-notice" class="notice">${text} ${link}</p>`;
  const ref = refOf(about.name, about.version);
  if (state.at) {
    const date = brief(state.at);
    const text = about.count ? `This is ${ref} with features as of ${date}.` : `${ref} has no vectors as of ${date}.`;
    return notice(text, html`<${Link} to=${{ at: null }}>Back to today<//>`);
  }
  if (!about.count) return notice(`${ref} has no vectors yet.`);
  if (about.version === current) return null;
  return notice(
    `${ref} is not the current version. Features, filters and colours are today's.`,
    about.as_of && html`<${Link} to=${{ at: about.as_of }}>Use those of ${brief(about.as_of)}<//>`,
  );
}
