// History: searching and filtering the sessions on record.

import { ask } from "./api.js";
import { chart, SPANS, spanOf } from "./chart.js";
import { h, sync } from "./dom.js";
import { eventLine } from "./events.js";
import { pagedList } from "./list.js";
import {
  claim,
  date,
  duration,
  empty,
  folderName,
  identity,
  outcome,
  place,
  row,
  section,
  table,
} from "./parts.js";

const COLUMNS = ["Agent", "Worktree", "Claimed scope", "Started", "Length", "Outcome"];
const FILTERS = ["q", "agent", "worktree", "verdict"];

const VERDICTS = {
  "": "Any outcome",
  violations: "Violations",
  incomplete: "Sweep incomplete",
  clean: "No violation",
};

/**
 * @param {URLSearchParams} chosen The filters, which live in the address so that a reload keeps them.
 * @returns {View}
 */
export function historyView(chosen) {
  const form = filters(chosen);
  const [figure, rows] = [h("div", "card"), h("tbody")];
  let latest = 0;

  /** @type {(sofar: Session[], limit: number) => Promise<Session[]>} */
  const load = async (sofar, limit) => {
    const filter = Object.fromEntries(FILTERS.map((name) => [name, chosen.get(name) ?? ""]));
    const [span, turn] = [spanOf(chosen), sofar.length ? latest : ++latest];
    // The chart is loaded with the rows, so that the two agree.
    /** @type {[{ sessions: Session[] }, { periods: Period[] } | false]} */
    const [{ sessions }, activity] = await Promise.all([
      ask("sessions", { ...filter, since: span.since, until: span.until, before: sofar.at(-1)?.id, limit }),
      !sofar.length && ask("activity", { ...filter, edges: span.edges.join() }),
    ]);
    if (activity && turn === latest) sync(figure, [activity.periods], (periods) => chart(periods, span));
    return sessions;
  };
  const none = () => nothing([...chosen.values()].some((value) => value && value !== "all"));
  const list = pagedList({ into: rows, frame: table(COLUMNS, rows), step: 50, load, draw: sessionRow, none });
  const outside = [
    outsidePanel("Unshimmed agents", "unshimmed-agent"),
    outsidePanel("Refused launches and grants", "shim-init-failed,notice"),
  ];

  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("input", () => {
    for (const [name, value] of new FormData(form)) chosen.set(name, `${value}`);
    history.replaceState(null, "", `#/history?${chosen}`);
    list.restart();
  });
  return {
    title: "History",
    element: h(
      "div",
      "view",
      h("section", {}, h("div", "heading", h("h1", {}, "History")), form),
      figure,
      h("div", { class: "card", id: "found" }, list.element),
      outside.map((it) => it.element),
    ),
    async update({ seq, sessions }) {
      const version = `${seq} ${sessions.map((session) => session.state)}`;
      await Promise.all([list.follow(version), ...outside.map((it) => it.follow(`${seq}`))]);
    },
  };
}

/**
 * Events that belong to no session. An alert stays here once it is acknowledged.
 * @param {string} title
 * @param {string} kinds
 */
function outsidePanel(title, kinds) {
  /** @type {(sofar: TrailEvent[], limit: number) => Promise<TrailEvent[]>} */
  const load = async (sofar, limit) => {
    const { events } = await ask("events/outside", { kinds, before: sofar.at(-1)?.seq, limit });
    element.hidden = !sofar.length && !events.length;
    return events;
  };
  const list = pagedList({ into: h("ol", "timeline"), step: 10, load, draw: (it) => eventLine(it, date) });
  const element = section(title, h("div", "card", list.element));
  element.hidden = true;
  return { element, follow: list.follow };
}

/** @param {URLSearchParams} chosen */
function filters(chosen) {
  /** @type {(name: string, options: [string, string][]) => HTMLElement[]} */
  const optionsOf = (name, options) =>
    options.map(([value, title]) =>
      Object.assign(h("option", {}, title), { value, selected: value === chosen.get(name) }),
    );
  /** @type {(name: string, label: string, options: Record<string, string>) => HTMLSelectElement} */
  const choice = (name, label, options) =>
    h("select", { name, "aria-label": label }, optionsOf(name, Object.entries(options)));
  /** @type {(type: string, name: string, label: string) => HTMLElement} */
  const field = (type, name, label) => {
    const input = h("input", { type, name, placeholder: label, "aria-label": label, maxlength: "200" });
    return Object.assign(input, { value: chosen.get(name) ?? "" });
  };
  const projects = choice("worktree", "Project", { "": "Any project" });
  const agents = choice("agent", "Agent", { "": "Any agent" });
  /** @param {{ agents: string[], worktrees: string[] }} known */
  const offer = (known) => {
    const shared = Map.groupBy(known.worktrees, folderName);
    const titleOf = (/** @type {string} */ path) =>
      shared.get(folderName(path))?.length === 1 ? folderName(path) : path;
    projects.append(
      ...optionsOf(
        "worktree",
        known.worktrees.map((path) => [path, titleOf(path)]),
      ),
    );
    agents.append(
      ...optionsOf(
        "agent",
        known.agents.map((name) => [name, name]),
      ),
    );
  };
  // The list below says so if the dashboard fails.
  ask("filters").then(offer, () => {});
  return h(
    "form",
    { class: "filters", role: "search" },
    field("search", "q", "Search tasks, ids, violated files and refusals"),
    projects,
    agents,
    choice("verdict", "Outcome", VERDICTS),
    choice("span", "Time", SPANS),
    h("span", "range", field("date", "from", "From"), "to", field("date", "to", "To")),
  );
}

/** @param {boolean} isFiltered */
function nothing(isFiltered) {
  if (!isFiltered)
    return empty("No session is on record yet", "Every run of a shimmed agent is kept here for a year.");
  return empty(
    "No session matches",
    "Try fewer words or a longer time, or ",
    h("a", { href: "#/history?" }, "clear the filters"),
    ".",
  );
}

/** @param {Session} session */
function sessionRow(session) {
  const { started, ended } = session;
  const length = h("span", "whole", ended ? duration(Date.parse(ended) - Date.parse(started)) : "–");
  return row(COLUMNS, [
    identity(session),
    place(session),
    claim(session),
    date(started),
    length,
    outcome(session),
  ]);
}
