// What several screens show.

import { reason } from "./api.js";
import { fill, h } from "./dom.js";

/**
 * @param {number} count
 * @param {string} noun
 */
export function counted(count, noun) {
  return `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {number} milliseconds */
export function duration(milliseconds) {
  const seconds = Math.max(0, Math.floor(milliseconds / 1000));
  if (seconds < 60) return `${seconds}s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)}m ${seconds % 60}s`;
  if (seconds < 86400) return `${Math.floor(seconds / 3600)}h ${Math.floor(seconds / 60) % 60}m`;
  return `${Math.floor(seconds / 86400)}d ${Math.floor(seconds / 3600) % 24}h`;
}

const DATE = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });

/** @param {string} time */
export function date(time) {
  return h("time", { datetime: time }, DATE.format(new Date(time)));
}

/** @param {string} time */
export function clock(time) {
  return h("time", { datetime: time, title: DATE.format(new Date(time)) }, CLOCK.format(new Date(time)));
}

/** @param {string} time How long ago this was. `tick` keeps it right. */
export function age(time) {
  const attributes = { class: "age", datetime: time, title: DATE.format(new Date(time)) };
  return h("time", attributes, duration(Date.now() - Date.parse(time)));
}

export function tick() {
  for (const element of document.querySelectorAll("time.age")) {
    const text = duration(Date.now() - Date.parse(element.getAttribute("datetime") ?? ""));
    if (element.textContent !== text) element.textContent = text;
  }
}

/**
 * Green is only for a run in which nothing at all went amiss.
 * @param {Session} session
 */
export function outcome({ state, verdict, violations, violations_undone, refusals, stopped, limit_reached }) {
  /** @type {[unknown, string, string][]} */
  const all = [
    [state === "active", "live", "Active"],
    [violations && !violations_undone, "bad", counted(violations, "violation")],
    [violations && violations_undone, "", `${counted(violations, "violation")}, undone`],
    [state === "lost", "warn", verdict ? "Lost" : "Lost, not yet swept"],
    [verdict === "incomplete", "warn", "Sweep incomplete"],
    [limit_reached, "warn", "Limit reached"],
    [stopped, "", "Ended by you"],
    [refusals, "warn", counted(refusals, "refusal")],
  ];
  const badges = all.filter(([holds]) => holds).map(([, tone, text]) => h("span", `badge ${tone}`, text));
  const rest = verdict === "clean" ? h("span", "badge good", "Clean") : h("span", "badge warn", verdict);
  return h("span", "chips outcome", badges.length ? badges : rest);
}

/** @param {string} path */
export function folderName(path) {
  return path.slice(path.lastIndexOf("/") + 1) || "/";
}

/**
 * Without its advice, which the page gives in its own way.
 * @param {TrailEvent} event
 */
export function ruleOf({ rule }) {
  return `${rule}`.replace(/; (the operator can|`agent-shim allow) .*/, "");
}

/**
 * The agent and the session's id, as a link that covers its row.
 * @param {Running} session
 */
export function identity({ id, agent }, opens = true) {
  const name = opens ? h("a", { class: "opens", href: `#/session/${id}` }, agent) : h("strong", {}, agent);
  return h("div", "stack", name, h("code", "faint", id));
}

/** @param {Running} session */
export function place({ worktree }) {
  const breakable = worktree.split(/(?<=\/)/).flatMap((part) => [part, h("wbr")]);
  return h("div", "stack", h("strong", {}, folderName(worktree)), h("code", "faint", breakable));
}

/** @param {Running} session */
export function claim({ task, scope }, most = 3) {
  const entries = scope?.slice(0, most).map((entry) => h("code", "chip", entry)) ?? [];
  const more = scope && scope.length > most && h("span", "faint", `and ${scope.length - most} more`);
  const none = !entries.length && h("span", "faint", scope ? "No writes" : "Whole worktree");
  return h("div", "stack", task && h("span", "task", task), h("span", "chips", entries, more, none));
}

/**
 * @param {string[]} titles
 * @param {HTMLElement} body
 */
export function table(titles, body) {
  const cells = titles.map((title) => h("th", { scope: "col" }, title));
  return h("table", {}, h("thead", {}, h("tr", {}, cells)), body);
}

/**
 * On a narrow screen each cell shows its own title.
 * @param {string[]} titles
 * @param {Child[]} cells
 */
export function row(titles, cells) {
  return h(
    "tr",
    {},
    cells.map((cell, index) => h("td", { "data-title": titles[index] ?? "" }, cell)),
  );
}

/** @param {[string, Child | Child[]][]} pairs */
export function facts(pairs) {
  return h(
    "dl",
    "facts",
    pairs.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))),
  );
}

/**
 * @param {string} title
 * @param {Child[]} help
 */
export function empty(title, ...help) {
  return h("div", "empty", h("strong", {}, title), h("p", {}, help));
}

/** @param {string} text */
export function code(text) {
  return h("code", "chip", text);
}

/**
 * @param {string} title
 * @param {(Child | Child[])[]} content
 */
export function section(title, ...content) {
  return h("section", { "aria-label": title }, h("h2", {}, title), ...content);
}

/**
 * A button that waits for its action, and says beside itself why that failed.
 * @param {string} label
 * @param {() => unknown} action
 */
export function button(label, action, kind = "") {
  const element = h("button", { type: "button", class: kind }, label);
  const failure = h("span", { class: "failure", role: "alert" });
  element.addEventListener("click", async (event) => {
    // By the second click of a double-click, another button may have moved under the pointer.
    if (element.ariaBusy || event.detail > 1) return;
    element.ariaBusy = "true";
    failure.remove();
    try {
      await action();
    } catch (error) {
      fill(failure, `That failed: ${reason(error)}.`);
      element.after(failure);
    }
    element.ariaBusy = null;
  });
  return element;
}

/**
 * A row that opens. Its body is made when it first does.
 * @param {string} kind
 * @param {Child[]} head
 * @param {() => Node} body
 * @param {Set<unknown>} opened The keys of the open rows, so that one that is drawn anew stays open.
 * @param {unknown} [key]
 */
export function disclosure(kind, head, body, opened = new Set(), key) {
  const element = h("details", kind, h("summary", {}, head));
  element.addEventListener("toggle", () => element.append(body()), { once: true });
  element.addEventListener("toggle", () => (element.open ? opened.add(key) : opened.delete(key)));
  element.open = opened.has(key);
  return element;
}
