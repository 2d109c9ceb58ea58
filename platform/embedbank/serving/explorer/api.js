// Requests to the server. Every failure becomes an ApiError whose message can be shown as it is.

export class ApiError extends Error {
  /** `status` is the HTTP status, or 0 if no reply came. */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** Integers have 64 bits, and JavaScript would round the large ones, so those stay text. */
function keepLargeIntegers(_, value, { source } = {}) {
  return typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(source) ? source : value;
}

/** Send `{path, body}` with a team's key, as a POST if it has a body, and return the reply's JSON. */
export async function send(teamKey, { path, body }, signal) {
  const headers = { Authorization: `Bearer ${encodeURI(teamKey)}`, "Content-Type": "application/json" };
  let status;
  let text;
  try {
    const reply = await fetch(path, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal });
    status = reply.status;
    text = await reply.text();
  } catch {
    throw new ApiError("The server cannot be reached.", 0);
  }
  const content = parseOrNull(text);
  if (status === 200 && content) return content;
  throw new ApiError(content?.detail ?? `The server gave no usable answer (HTTP ${status}).`, status);
}

/** A proxy in front of the server answers its own failures in HTML. */
function parseOrNull(text) {
  try {
    return JSON.parse(text, keepLargeIntegers);
  } catch {
    return null;
  }
}

/** The path of a route of an embedding, or of one version of it. */
export function embeddingPath(name, version, route = "") {
  return `v1/embeddings/${encodeURIComponent(refOf(name, version))}${route}`;
}

export const refOf = (name, version) => (version ? `${name}@${version}` : name);
