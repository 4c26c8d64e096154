// A session's violations and refusals, each with its rule and what can be done about it.

import { allow, undo } from "./actions.js";
import { ask } from "./api.js";
import { diffOf } from "./changes.js";
import { fill, h, sync } from "./dom.js";
import { describe } from "./events.js";
import { pagedList } from "./list.js";
import { button, disclosure, facts, ruleOf } from "./parts.js";

/**
 * A section that is there only while it has something to show.
 * @param {string} title
 * @param {HTMLElement} content
 */
function panel(title, content) {
  const [count, tools] = [h("span", "count"), h("div", "buttons")];
  const head = h("div", "heading", h("h2", {}, title), count, tools);
  const element = h("section", { "aria-label": title }, head, h("div", "card", content));
  element.hidden = true;
  /** @param {number} total */
  const tell = (total) => {
    element.hidden = !total;
    fill(count, total.toLocaleString());
  };
  return { element, tools, tell };
}

/** @param {string} id */
export function violationsPanel(id) {
  /** @param {TrailEvent} event */
  const draw = (event) => {
    const author = event.program
      ? h("code", {}, `${event.program}`)
      : Boolean(event.foreign) && "a process outside the session";
    /** @type {[string, Child][]} */
    const pairs = [["Rule", ruleOf(event)]];
    if (author) pairs.push(["Program", author]);
    const change = disclosure("file framed", ["Diff"], () => diffOf(id, { path: `${event.path}` }));
    return h("li", {}, h("code", "subject", `${event.path}`), facts(pairs), change);
  };
  /** @type {(sofar: TrailEvent[], limit: number) => Promise<TrailEvent[]>} */
  const load = (sofar, limit) =>
    ask("events", { session: id, kinds: "violation", after: sofar.at(-1)?.seq, limit }).then(
      (it) => it.events,
    );
  const list = pagedList({ into: h("ul", "findings"), step: 5, load, draw });
  const { element, tools, tell } = panel("Violations", list.element);
  return {
    element,
    /** @param {SessionPage} session */
    update({ violations, violations_undone }) {
      tell(violations);
      sync(tools, [violations_undone], (isUndone) =>
        isUndone
          ? h("span", "badge", "undone")
          : button("Undo violations…", () => undo(id, { violations: true })),
      );
      if (violations) list.follow(`${violations}`);
    },
  };
}

/** @param {TrailEvent} event */
function tokenUse({ token, method, host, path }) {
  return `${token} for ${method} ${host}${path}`;
}

/**
 * @param {Running} session
 * @param {Refusal} refusal
 */
export function refusalLine(session, refusal, isGranted = false) {
  return h(
    "div",
    "line refusal",
    h("span", "kind warn", refusal.event.replace("-denied", "")),
    h("code", "path", refusal.token ? tokenUse(refusal) : describe(refusal).subject),
    refusal.times > 1 && h("span", "faint whole", `${refusal.times.toLocaleString()}×`),
    isGranted ? h("span", "badge good", "granted") : button("Allow…", () => allow(session, refusal), "small"),
  );
}

/** @param {Session} first */
export function refusalsPanel(first) {
  const session = { ...first };
  /** @type {(sofar: unknown[], limit: number) => Promise<[Refusal, boolean][]>} */
  const load = async (sofar, limit) => {
    /** @type {{ total: number, refusals: Refusal[], granted: number[] }} */
    const page = await ask(`sessions/${session.id}/refusals`, { offset: sofar.length, limit });
    tell(page.total);
    return page.refusals.map((refusal) => [refusal, page.granted.includes(refusal.seq)]);
  };
  /** @param {[Refusal, boolean]} item */
  const draw = ([refusal, isGranted]) =>
    h("li", {}, refusalLine(session, refusal, isGranted), h("p", "rule faint", ruleOf(refusal)));
  const list = pagedList({ into: h("ul", "findings"), step: 5, load, draw });
  const { element, tell } = panel("Refused", list.element);
  return {
    element,
    /** @param {SessionPage} now */
    update(now) {
      session.state = now.state;
      if (now.refusals) list.follow(`${now.seq}`);
    },
  };
}
