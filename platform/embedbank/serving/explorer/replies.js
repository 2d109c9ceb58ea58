// The server's replies as components see them.
import { Session } from "./session.js";
import { useContext, useEffect, useRef, useState } from "./ui.js";

export const TYPING_MS = 200;
const WAITING = { value: null, error: null };

/**
 * Send a request whenever it changes, after `delayMs` without another change. Null sends nothing.
 *
 * Returns the `value` or `error` of exactly this request, both null while it is on its way, so a result never stands
 * under controls that it does not belong to. `retry` sends it again, as the end of an outage does. `last` is the latest
 * value of any request, for controls that must stay in place meanwhile.
 */
export function useReply(request, delayMs = 0) {
  const { ask, outage } = useContext(Session);
  const [attempt, setAttempt] = useState(0);
  const [settled, setSettled] = useState(WAITING);
  const last = useRef(null);
  const id = JSON.stringify([request, attempt]);

  useEffect(() => {
    if (!request) return;
    const cancel = new AbortController();
    const settle = (outcome) => cancel.signal.aborted || setSettled({ ...WAITING, ...outcome, id });
    const start = () => ask(request, cancel.signal).then((value) => settle({ value }), (error) => settle({ error }));
    const timer = setTimeout(start, delayMs);
    return () => {
      clearTimeout(timer);
      cancel.abort();
    };
  }, [id]);

  const { value, error } = settled.id === id ? settled : WAITING;
  const retry = () => setAttempt(attempt + 1);
  useEffect(() => {
    if (error && !outage) retry();
  }, [outage]);

  last.current = value ?? last.current;
  return { value, error, retry, last: last.current };
}
