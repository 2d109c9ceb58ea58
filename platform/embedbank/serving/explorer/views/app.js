// The frame of the page: signing in, the top bar, and the embedding that the address names.
import { adjust, DEFAULTS, go, useAddress } from "../address.js";
import { Session, signOut, storedKey, useSession } from "../session.js";
import { html, useErrorBoundary, useLayoutEffect, useState } from "../ui.js";
import { Embedding } from "./embedding.js";
import { Choice, plainOptions } from "./parts.js";
import { SignIn } from "./sign_in.js";

export function App() {
  const state = useAddress();
  const [teamKey, setTeamKey] = useState(storedKey);
  const [fault] = useErrorBoundary(reportError);
  if (fault) return html`<main><p class="error" role="alert">The page failed. <a href=".">Start again</a></p></main>`;
  if (teamKey === null) return html`<${SignIn} onSignedIn=${setTeamKey} />`;
  return html`<${SignedIn} teamKey=${teamKey} state=${state} />`;
}

function SignedIn({ teamKey, state }) {
  const session = useSession(teamKey);
  const { access, outage } = session;
  const names = access?.embeddings.map((one) => one.name) ?? [];
  const chosen = state.embedding ?? names[0];
  useLayoutEffect(() => {
    if (state.embedding === null && chosen) adjust({ embedding: chosen }); // So that the link works for other teams.
    document.title = chosen ? `${chosen} · embedbank` : "embedbank";
  }, [state.embedding, chosen]);

  const open = (embedding) => go({ ...DEFAULTS, embedding, at: state.at, digits: state.digits });
  return html`
    <${Session.Provider} value=${session}>
      <header class="bar">
        <strong>embedbank</strong>
        ${names.length > 0 && html`
          <${Choice} id="embedding" label="Embedding" hideLabel options=${plainOptions(names)} value=${chosen}
            onChange=${open} />`}
        <nav aria-label="Account">
          <a href="docs">API</a>
          <span id="team">${access?.team}</span>
          <button id="sign-out" onClick=${() => signOut()}>Sign out</button>
        </nav>
      </header>
      <main>
        ${outage && html`<p id="outage" class="error" role="alert">${outage} The page keeps trying.</p>`}
        ${access && html`<${Content} access=${access} name=${chosen} state=${state} />`}
      </main>
    <//>`;
}

function Content({ access, name, state }) {
  const summary = access.embeddings.find((one) => one.name === name);
  if (summary) {
    return html`<${Embedding} key=${name} summary=${summary} fingerprint=${access.fingerprint} state=${state} />`;
  }
  const lack = name ? `There is no embedding “${name}” that this team may read.` : "This team has no embeddings.";
  return html`
    <p id="nothing" class="card">
      ${lack} An owner can share one with <code>embedbank grant EMBEDDING ${access.team}</code>.
    </p>`;
}
