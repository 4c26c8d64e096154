// The first screen: what needs the operator, Active Sessions and the probe's health.

import { ask } from "./api.js";
import { attentionPanel } from "./attention.js";
import { fill, h, sync } from "./dom.js";
import {
  age,
  button,
  claim,
  code,
  counted,
  date,
  empty,
  facts,
  identity,
  place,
  row,
  table,
} from "./parts.js";

const COLUMNS = ["Agent", "User", "Worktree", "Claimed scope", "Layers", "Age"];
const LAYERS = {
  landlock: ["Landlock", "writes only where granted, and no outside secrets"],
  seccomp: ["seccomp", "no terminal injection, mounts or io_uring"],
  seals: ["Seals", "protected files read-only and secret ones hidden, in the worktree too"],
  network: ["Network", "only the listed hosts can be reached"],
  probe: ["Probe", "who wrote what, as the kernel saw it"],
};
/** More alerts than this would push the sessions off the screen. */
const FEW_ALERTS = 2;

/** @returns {View} */
export function activeView() {
  const alerts = alertsPanel();
  const needs = attentionPanel(alerts.element);
  const rows = h("tbody");
  const list = table(COLUMNS, rows);
  const count = h("span", "count");
  const reach = h("p", "faint");
  const idle = empty(
    "No agent is running",
    "Start one as always, or any command with ",
    ...[code("agent-shim run -- CMD"), ". It appears here at once. Earlier runs are in "],
    ...[h("a", { href: "#/history" }, "History"), "."],
  );
  const probe = h("div");
  const sessions = h(
    "section",
    { id: "active", "aria-label": "Active Sessions" },
    h("div", "heading", h("h1", {}, "Active Sessions"), count, reach),
    h("div", "card", list, idle),
  );
  return {
    title: "Active Sessions",
    element: h("div", "view", needs.element, sessions, probe),
    update(overview, attention) {
      alerts.update(overview);
      sync(rows, overview.sessions, sessionRow);
      list.hidden = !overview.sessions.length;
      idle.hidden = !list.hidden;
      fill(count, overview.sessions.length);
      fill(reach, overview.probe.health?.operator ? "Every user's sessions" : "Your sessions only");
      sync(probe, [overview.probe], probePanel);
      return needs.update(overview, attention);
    },
  };
}

/** @param {ActiveRow} session */
function sessionRow(session) {
  const layers = Object.entries(LAYERS).map(([key, [name, gives]]) => {
    const holds = session.layers.includes(key);
    const title = `${holds ? "Holds" : "Does not hold"}: ${gives}`;
    return h(
      "span",
      { class: holds ? "layer on" : "layer", title },
      name,
      !holds && h("span", "unseen", " is off"),
    );
  });
  const lost = session.state === "lost" && h("span", "badge warn", "Watcher lost");
  return row(COLUMNS, [
    identity(session, session.own),
    h("div", "stack", session.user, h("code", "faint whole", `pid ${session.pid}`)),
    place(session),
    claim(session),
    h("span", "chips layers", lost || layers),
    age(session.started),
  ]);
}

function alertsPanel() {
  const head = h("div");
  const list = h("ul");
  const element = h("section", { id: "alerts", class: "card", "aria-label": "Unshimmed agents" }, head, list);
  let showsAll = false;
  const all = h("div", "more");
  const showAll = () => {
    showsAll = true;
  };
  all.append(button("Show earlier alerts", showAll));
  element.append(all);
  return {
    element,
    /** @param {Overview} overview */
    update({ alerts, alert_count }) {
      element.hidden = !alerts.length;
      all.hidden = showsAll || alerts.length <= FEW_ALERTS;
      sync(head, [{ count: alert_count, newest: alerts[0]?.seq }], alertsHead);
      sync(list, showsAll ? alerts : alerts.slice(0, FEW_ALERTS), alertItem);
    },
  };
}

/** @param {{ count: number, newest: number | undefined }} alerts */
function alertsHead({ count, newest }) {
  const acknowledgeAll = () => ask("alerts/acknowledge", { alert: newest, and_earlier: true }, "POST");
  return h(
    "header",
    {},
    h("span", { class: "mark", "aria-hidden": "true" }, "!"),
    h(
      "div",
      { class: "stack", role: "alert" },
      h("h2", {}, counted(count, "unshimmed agent")),
      h("span", {}, "Started outside a shim: no walls, no sweep and no record of what it does."),
    ),
    count > 1 && button("Acknowledge all", acknowledgeAll),
  );
}

/** @param {TrailEvent} alert */
function alertItem(alert) {
  const parents = alert.parents?.map(({ program, pid }) => `${program} (${pid})`).join(" ← ");
  const details = facts([
    [
      "Agent",
      [
        h("strong", {}, `${alert.agent} `),
        Boolean(alert.stopped) && h("span", "badge", "stopped by the probe"),
      ],
    ],
    ["User", `${alert.user}`],
    ["Pid", `${alert.pid}`],
    [alert.already_running ? "Found running" : "Started", date(alert.time)],
    ["Folder", h("code", {}, `${alert.folder}`)],
    ["Program", h("code", {}, `${alert.program}`)],
    ["Started by", h("code", {}, parents || "unknown")],
  ]);
  return h(
    "li",
    {},
    details,
    button("Acknowledge", () => ask("alerts/acknowledge", { alert: alert.seq }, "POST")),
  );
}

/** @param {Overview["probe"]} probe */
function probePanel({ socket, health, error, stopped }) {
  /** @type {(tone: string, title: string, ...lines: (Child[] | false)[]) => HTMLElement} */
  const panel = (tone, title, ...lines) =>
    h(
      "section",
      { id: "probe", class: "card", "aria-label": "Probe" },
      h("h2", `status ${tone}`, title),
      lines.map((line) => line && h("p", {}, line)),
    );
  if (stopped) {
    return panel(
      "warn",
      "The probe has stopped",
      ["Until it is back, unshimmed agents go unseen. The sessions' walls hold as ever."],
      [
        code("sudo systemctl restart agent-shim-probe"),
        " starts it again. ",
        h("span", "faint", `Tried ${socket}: ${error}.`),
      ],
    );
  }
  if (!health) {
    return panel(
      "warn",
      "No probe",
      [
        "Without it this page cannot see unshimmed agents, and lists your own sessions only. Their walls hold as ever.",
      ],
      [
        code("sudo agent-shim-probe install"),
        " sets it up. ",
        h("span", "faint", `Tried ${socket}: ${error}.`),
      ],
    );
  }
  const { version, started, watched_cgroup, operator, unchecked_execs } = health;
  return panel(
    unchecked_execs ? "warn" : "good",
    unchecked_execs ? "The probe has fallen behind" : "The probe is watching",
    [
      watched_cgroup
        ? `It sees only the cgroup ${watched_cgroup}. `
        : "It sees every program that starts on this machine. ",
      h("span", "faint", `Version ${version}, up `, age(new Date(started).toISOString()), "."),
    ],
    unchecked_execs > 0 && [
      `${counted(unchecked_execs, "program start")} went unchecked, so an agent may have been missed.`,
    ],
    !operator && ["Other users' sessions and alerts are shown only to members of its operators' group."],
  );
}
