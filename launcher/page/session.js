// One session: its steps and changes, what it broke and what it was refused.

import { stop, undo } from "./actions.js";
import { ask, Failure } from "./api.js";
import { waitingItem } from "./attention.js";
import { changesTab } from "./changes.js";
import { fill, h, released, sync } from "./dom.js";
import { eventLine } from "./events.js";
import { refusalsPanel, violationsPanel } from "./findings.js";
import { pagedList } from "./list.js";
import {
  age,
  button,
  claim,
  clock,
  code,
  counted,
  date,
  duration,
  empty,
  facts,
  folderName,
  outcome,
  section,
} from "./parts.js";
import { stepsTab } from "./steps.js";

const TONES = new Map([
  ["enforced", "good"],
  ["detected", "live"],
]);

/**
 * @param {string} name An id, a unique prefix or `last`.
 * @returns {View}
 */
export function sessionView(name) {
  const element = h("div", "view");
  let id = encodeURIComponent(name);
  /** @type {ReturnType<typeof layOut> | undefined} */
  let update;
  return {
    title: `Session ${name}`,
    element,
    async update(_, { waiting }) {
      /** @type {SessionPage | undefined} */
      const session = await ask(`sessions/${id}`).catch((error) => {
        if (!(error instanceof Failure && error.status === 404)) throw error;
      });
      if (!session) return sync(element, [null], noSuchSession);
      id = session.id;
      await released();
      update ??= layOut(element, session);
      update(
        session,
        waiting.filter((item) => item.session === id),
      );
    },
  };
}

function noSuchSession() {
  const link = h("a", { href: "#/history" }, "History");
  return h("div", "card", empty("No such session", "Look for it in ", link, "."));
}

/**
 * @param {HTMLElement} element
 * @param {SessionPage} first
 */
function layOut(element, first) {
  const [head, waits] = [h("div"), h("ul", "card")];
  const [violations, refusals, tabs] = [violationsPanel(first.id), refusalsPanel(first), tabsPanel(first.id)];
  const left = h("div", "view", violations.element, tabs.element);
  fill(element, head, waits, h("div", "columns", refusals.element, left, holdsPanel(first.holds)));
  /** @type {(session: SessionPage, waiting: Waiting[]) => void} */
  return (session, waiting) => {
    sync(head, [{ ...session, seq: 0, version: "" }], heading);
    sync(waits, waiting, waitingItem);
    waits.hidden = !waiting.length;
    for (const part of [tabs, violations, refusals]) part.update(session);
  };
}

/** @param {string} id */
function tabsPanel(id) {
  const counts = [h("span", "count"), h("span", "count")];
  /** @type {(index: number) => (total: number) => void} */
  const count = (index) => (total) => fill(counts[index] ?? h("span"), total.toLocaleString());
  /** @type {[string, Tab][]} */
  const tabs = [
    ["Steps", stepsTab(id, count(0))],
    ["Changes", changesTab(id, count(1))],
    ["Timeline", timelineTab(id)],
  ];
  const field = h("input", {
    type: "search",
    placeholder: "Filter",
    "aria-label": "Filter by path or command",
  });
  field.addEventListener("input", () => {
    for (const [, tab] of tabs) tab.search?.(field.value);
  });
  const buttons = tabs.map(([title], index) => {
    const tab = h("button", { type: "button", role: "tab" }, title, counts[index]);
    tab.addEventListener("click", () => choose(index));
    return tab;
  });
  /** @param {number} chosen */
  const choose = (chosen) => {
    for (const [index, [, tab]] of tabs.entries()) {
      tab.element.hidden = index !== chosen;
      buttons[index]?.setAttribute("aria-selected", `${index === chosen}`);
      if (index === chosen) field.hidden = !tab.search;
    }
  };
  choose(0);
  const bar = h("div", "tabs", h("div", { role: "tablist" }, buttons), field);
  const panels = tabs.map(([, tab]) => tab.element);
  return {
    element: h("section", { class: "card", "aria-label": "What it did" }, bar, panels),
    /** @param {SessionPage} session */
    update(session) {
      for (const [, tab] of tabs) tab.update(session);
    },
  };
}

/**
 * @param {string} id
 * @returns {Tab}
 */
function timelineTab(id) {
  /** @type {(sofar: TrailEvent[], limit: number) => Promise<TrailEvent[]>} */
  const load = (sofar, limit) =>
    ask("events", { session: id, after: sofar.at(-1)?.seq, limit }).then((it) => it.events);
  const list = pagedList({ into: h("ol", "timeline"), step: 100, load, draw: (it) => eventLine(it, clock) });
  return {
    element: list.element,
    update: ({ seq }) => (list.element.hidden ? undefined : list.follow(`${seq}`)),
  };
}

/** @param {SessionPage} session */
function heading(session) {
  const { id, agent, started, ended, state, has_processes, undos } = session;
  const length = ended
    ? duration(Date.parse(ended) - Date.parse(started))
    : state === "active"
      ? age(started)
      : "unknown";
  const title = h("h1", {}, `${agent} in ${folderName(session.worktree)} `, h("code", "faint", id));
  const undone = undos.length > 0 && h("span", "badge", counted(undos.length, "undo"));
  const leftovers =
    has_processes && state !== "active" && h("span", "badge warn", "Some processes still run");
  const buttons = h(
    "div",
    "buttons",
    has_processes && button(leftovers ? "End processes…" : "End session…", () => stop(session), "danger"),
    undos.length > 0 && button("Redo all…", () => undo(id, { redo: true })),
    button("Undo session…", () => undo(id, {})),
  );
  return h(
    "section",
    { id: "session" },
    h("div", "heading", title, outcome(session), undone, leftovers, buttons),
    h(
      "div",
      "card padded",
      facts([
        ["Worktree", h("code", {}, session.worktree)],
        ["Claimed scope", claim(session, 20)],
        ["User", session.user],
        ["Pid", session.pid],
        ["Started", date(started)],
        ["Length", length],
        ["Exit", session.exit ?? "–"],
        ["Hosts reached", hosts(session)],
      ]),
    ),
  );
}

/** @param {Session} session */
function hosts({ hosts, holds }) {
  if (hosts.length) return h("span", "chips", hosts.map(code));
  return h("span", "faint", holds["unlisted hosts"] === "enforced" ? "None" : "Not recorded: open network");
}

/** @param {Session["holds"]} holds */
function holdsPanel(holds) {
  const rules = Object.entries(holds).map(([rule, how]) =>
    h("li", {}, rule, h("span", `how ${TONES.get(how) ?? ""}`, how)),
  );
  return section("What holds", h("ul", "card holds", rules));
}
