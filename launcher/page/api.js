// Asking the dashboard. The token is kept in storage, which unlike a cookie belongs to this port alone.

export class Failure extends Error {
  /**
   * @param {number} status 0 if nothing listens.
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * Uses up the link, even if this browser has the token already: others may have seen it by now.
 * @returns {Promise<string | undefined>} What to do, if the link alone does not admit this browser.
 */
export async function admit() {
  const response = await fetch("token", { method: "POST" });
  const { token, error } = await response.json();
  if (response.ok) keepToken(token);
  return response.status === 403 ? error : undefined;
}

/** @param {string} text The token, or the header that holds it. */
export function keepToken(text) {
  localStorage.setItem("token", text.match(/[0-9a-f]{32}/)?.[0] ?? "");
}

/**
 * @param {string} path
 * @param {Record<string, string | number | boolean | undefined>} query Empty values are left out.
 * @param {number | null} patience In milliseconds. An action takes as long as it takes.
 */
export async function ask(path, query = {}, method = "GET", patience = method === "GET" ? 20_000 : null) {
  const given = Object.entries(query).filter(([, value]) => value !== undefined && value !== "");
  const search = new URLSearchParams(given.map(([name, value]) => [name, String(value)]));
  const headers = { Authorization: `Bearer ${localStorage.getItem("token")}` };
  const response = await fetch(`/api/${path}?${search}`, {
    method,
    headers,
    signal: patience ? AbortSignal.timeout(patience) : null,
  }).catch((error) => {
    throw error instanceof TypeError ? new Failure(0, "the dashboard has stopped") : error;
  });
  const answer = await response.json();
  if (method === "POST") dispatchEvent(new Event("acted"));
  if (!response.ok) throw new Failure(response.status, answer.error);
  return answer;
}

/** @param {unknown} error */
export function reason(error) {
  return error instanceof Failure ? error.message : "the dashboard does not answer";
}
