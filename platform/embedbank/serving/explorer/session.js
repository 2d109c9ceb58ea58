// Who is signed in, and what that team may read. The server is asked again every few seconds, so that a new version,
// a revoked grant or key, and an outage all show without a click.
import { send } from "./api.js";
import { createContext, useEffect, useRef, useState } from "./ui.js";

const POLL_MS = 3_000;
const TIMEOUT_MS = 15_000;
const STORED_KEY = "team-key";
const STORED_REASON = "sign-out-reason";

/** What `useSession` returns, for every part of the page. */
export const Session = createContext(null);

/** The key is kept for this browser tab only, and survives a reload. */
export const storedKey = () => sessionStorage.getItem(STORED_KEY);

/** Check a key with the server, and keep it if it works. */
export async function signIn(teamKey) {
  await readAccess(teamKey);
  sessionStorage.setItem(STORED_KEY, teamKey);
}

/** Load the page afresh, so that nothing of this team is left: no text, drawing, address or reply on its way. */
export function signOut(reason = "") {
  sessionStorage.clear();
  if (reason) sessionStorage.setItem(STORED_REASON, reason);
  document.body.replaceChildren();
  history.replaceState(null, "", location.pathname);
  location.reload();
}

/** Why the server ended the last session, if it did. It is told once. */
export function takeSignOutReason() {
  const reason = sessionStorage.getItem(STORED_REASON);
  sessionStorage.removeItem(STORED_REASON);
  return reason;
}

/** The `team`, its `embeddings`, and a `fingerprint` of all that it may read. */
const readAccess = (teamKey) => send(teamKey, { path: "v1/embeddings" }, AbortSignal.timeout(TIMEOUT_MS));

/**
 * Follow a team's access. Returns `access` (null until the first reply), the `outage` that the last poll met, if any,
 * and `ask(request, signal)`, which sends a request as that team.
 */
export function useSession(teamKey) {
  const [access, setAccess] = useState(null);
  const [outage, setOutage] = useState(null);
  const isPolling = useRef(false);

  async function poll() {
    if (isPolling.current) return;
    isPolling.current = true;
    try {
      const latest = await readAccess(teamKey);
      setAccess((known) => (JSON.stringify(known) === JSON.stringify(latest) ? known : latest));
      setOutage(null);
    } catch (error) {
      if (error.status === 401) signOut(error.message);
      else setOutage(error.message);
    } finally {
      isPolling.current = false;
    }
  }

  useEffect(() => {
    const pollIfVisible = () => document.hidden || poll();
    const timer = setInterval(pollIfVisible, POLL_MS);
    document.addEventListener("visibilitychange", pollIfVisible);
    poll();
    return () => {
      clearInterval(timer);
      document.removeEventListener("visibilitychange", pollIfVisible);
    };
  }, [teamKey]);

  async function ask(request, signal) {
    try {
      return await send(teamKey, request, signal);
    } catch (error) {
      if (!signal?.aborted) poll(); // A failure may be the first sign of a revocation or an outage.
      throw error;
    }
  }

  return { access, outage, ask };
}
