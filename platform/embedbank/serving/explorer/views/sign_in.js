// The form for a team's key. It leaves the address alone, so a shared link opens once the key is accepted.
import { signIn, takeSignOutReason } from "../session.js";
import { html, useState } from "../ui.js";

export function SignIn({ onSignedIn }) {
  const [problem, setProblem] = useState(takeSignOutReason);

  async function submit(event) {
    event.preventDefault();
    const teamKey = event.target.elements["team-key"].value.trim();
    setProblem(null);
    try {
      await signIn(teamKey);
      onSignedIn(teamKey);
    } catch (error) {
      setProblem(error.message);
    }
  }

  return html`
    <main>
      <form id="sign-in" class="card" onSubmit=${submit}>
        <h1>embedbank</h1>
        <label for="team-key">Your team's key</label>
        <input id="team-key" type="password" autocomplete="off" required autofocus />
        <button class="primary">Sign in</button>
        ${problem && html`<p class="error" role="alert">${problem}</p>`}
        <p class="muted">The key stays in this browser tab. <code>embedbank team add NAME</code> makes one.</p>
      </form>
    </main>`;
}
