// A session's violations and refusals, each with its rule and what would allow it.

import { ask, reason } from "./api.js";
import { oneChange } from "./diff.js";
import { h } from "./dom.js";
import { describe } from "./events.js";
import { code, facts, paged, section } from "./parts.js";

/** The end of a rule that says what its remedy says too. */
const ADVICE = /; (the operator can|`agent-shim allow) .*/;

/**
 * @param {Session} session
 * @param {TrailEvent[]} found
 */
export function violationsPanel({ id, verdict, violations }, found) {
  /** @param {TrailEvent} event */
  const draw = (event) => {
    const change = h("details", "file", h("summary", {}, "Diff"));
    const open = async () => {
      /** @type {Promise<{ patch: string }>} */
      const asked = ask(`sessions/${id}/diff`, { path: `${event.path}` });
      const shown = asked.then(
        ({ patch }) => (patch ? oneChange(patch) : "No lasting change to it is on record."),
        reason,
      );
      change.append(h("div", "faint", await shown));
    };
    change.addEventListener("toggle", open, { once: true });
    const author = event.foreign ? "a process outside the session" : "unknown; only the probe can tell";
    return h("li", {}, h("code", "subject", `${event.path}`), explanation(event, author), change);
  };
  if (found.length) {
    const undo = h("p", "foot faint", code(`agent-shim undo ${id} --violations`), " takes them back.");
    return section("Violations", h("div", "card", paged(h("ul", "findings"), found, draw, 25), undo));
  }
  const words =
    verdict === "clean" ? "The sweep found none." : "None was found, but the sweep could not see everything.";
  const text = violations
    ? "They lie past the events that this page loads."
    : verdict
      ? words
      : "The sweep runs when the session ends.";
  return section("Violations", h("p", "card padded faint", text));
}

/**
 * @param {TrailEvent[]} refused
 * @param {number} inView
 */
export function refusalsPanel(refused, inView) {
  /** @type {Map<string, { event: TrailEvent, times: number }>} */
  const same = new Map();
  for (const event of refused) {
    const key = `${event.event} ${describe(event).subject}`;
    same.set(key, { event, times: (same.get(key)?.times ?? 0) + 1 });
  }
  /** @param {{ event: TrailEvent, times: number }} refusal */
  const draw = ({ event, times }) => {
    const kind = h("span", "badge warn", event.event.replace("-denied", ""));
    const repeats = times > 1 && h("span", "faint whole", `${times} times`);
    return h(
      "li",
      {},
      h("div", "line", kind, h("code", "subject", describe(event).subject), repeats),
      explanation(event),
    );
  };
  if (!same.size)
    return section("Refused", h("p", "card padded faint", "No refused command, write or host is on record."));
  return section(
    "Refused",
    h("div", "card", paged(h("ul", "findings"), [...same.values()], draw, Math.max(25, inView))),
  );
}

/**
 * @param {TrailEvent} event
 * @param {string} [author] What to say if no program is known.
 */
function explanation({ rule, program, remedy }, author) {
  /** @type {[string, Child | Child[]][]} */
  const pairs = [["Rule", remedy ? `${rule}`.replace(ADVICE, "") : `${rule}`]];
  if (program || author)
    pairs.push(["Program", program ? h("code", {}, `${program}`) : h("span", "faint", author)]);
  if (remedy) pairs.push(["To allow", inWords(remedy)]);
  return facts(pairs);
}

/** @param {Remedy} remedy */
function inWords(remedy) {
  const line = h("code", "chip remedy", remedy.line);
  if (remedy.action === "remove") return ["remove ", line, ` from ${remedy.from}`];
  if (remedy.action === "create-and-add") return ["create it, then add ", line, " to your AGENT_POLICY.yaml"];
  return ["add ", line, remedy.to === "scope" ? " to the scope manifest" : " to your AGENT_POLICY.yaml"];
}
