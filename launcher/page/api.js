// Asking the dashboard. The token is kept in storage, which unlike a cookie belongs to this port alone.

export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** Uses up the link, even if this browser has the token already: others may have seen it by now. */
export async function admit() {
  const response = await fetch("token", { method: "POST" });
  if (response.ok) localStorage.setItem("token", (await response.json()).token);
}

/**
 * @template Answer
 * @param {string} path
 * @param {Record<string, string | number | boolean | undefined>} query Empty values are left out.
 * @returns {Promise<Answer>}
 */
export async function ask(path, query = {}, method = "GET") {
  const given = Object.entries(query).filter(([, value]) => value !== undefined && value !== "");
  const search = new URLSearchParams(given.map(([name, value]) => [name, String(value)]));
  const headers = { Authorization: `Bearer ${localStorage.getItem("token")}` };
  const response = await fetch(`/api/${path}?${search}`, {
    method,
    headers,
    signal: AbortSignal.timeout(20_000),
  });
  const answer = await response.json();
  if (!response.ok) throw new Refusal(response.status, answer.error);
  return answer;
}

/** @param {unknown} error */
export function reason(error) {
  return error instanceof Refusal ? error.message : "the dashboard does not answer";
}
