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

/** @param {Session} session */
export function outcome({ state, verdict, violations }) {
  if (state === "active") return h("span", "badge live", "Active");
  const lost = state === "lost" ? "Lost, " : "";
  if (verdict === "violations") return h("span", "badge bad", lost, counted(violations, "violation"));
  if (verdict === "clean") return h("span", "badge good", lost ? "Lost, clean" : "Clean");
  if (verdict === "incomplete")
    return h("span", "badge warn", lost ? "Lost, sweep incomplete" : "Sweep incomplete");
  return h("span", "badge warn", verdict ? "Refused" : "Lost, not yet swept");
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
  const cut = worktree.lastIndexOf("/") + 1;
  const breakable = worktree.split(/(?<=\/)/).flatMap((part) => [part, h("wbr")]);
  return h("div", "stack", h("strong", {}, worktree.slice(cut) || "/"), h("code", "faint", breakable));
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
  element.addEventListener("click", async () => {
    if (element.ariaBusy) return;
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
 * A list that shows `step` more of its items at each click.
 * @template Item
 * @param {HTMLElement} list
 * @param {Item[]} items
 * @param {(item: Item) => Element} draw
 * @param {number} step
 */
export function paged(list, items, draw, step) {
  const more = h("div", "more");
  let shown = 0;
  const extend = () => {
    list.append(...items.slice(shown, shown + step).map(draw));
    shown += step;
    more.hidden = shown >= items.length;
  };
  more.append(button("Show more", extend));
  extend();
  return h("div", {}, list, more);
}
