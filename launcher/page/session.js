// One session: what it broke, what it was refused, what it changed, and when.

import { ask, Refusal, reason } from "./api.js";
import { allChanges } from "./diff.js";
import { fill, h, sync } from "./dom.js";
import { eventLine } from "./events.js";
import { refusalsPanel, violationsPanel } from "./findings.js";
import {
  age,
  button,
  claim,
  clock,
  code,
  date,
  duration,
  empty,
  facts,
  outcome,
  paged,
  section,
} from "./parts.js";

const BATCH = 1000;
/** Room for every refusal that a session records, and as many violations. */
const MOST_EVENTS = 20_000;
const TONES = new Map([
  ["enforced", "good"],
  ["detected", "live"],
]);

/**
 * @param {string} name An id, a unique prefix or `last`.
 * @returns {View}
 */
export function sessionView(name) {
  const [head, violations, refusals, changes, timeline, holds] = [
    h("div"),
    h("div"),
    h("div"),
    h("div"),
    h("div"),
    h("div"),
  ];
  const columns = h(
    "div",
    "columns",
    h("div", "view", violations, refusals, changes),
    h("div", "view", timeline, holds),
  );
  /** @type {TrailEvent[]} */
  const events = [];
  let [id, seen] = [encodeURIComponent(name), ""];
  const dialog = stopDialog(async () => {
    await ask(`sessions/${id}/stop`, {}, "POST");
    seen = "";
  });
  /** A list that grows keeps as many items in view as it had. */
  const inView = (/** @type {Element} */ panel) => panel.querySelectorAll("li").length;

  async function load() {
    /** @type {Session} */
    const session = await ask(`sessions/${id}`);
    id = session.id;
    for (let last = BATCH; last === BATCH && events.length < MOST_EVENTS; ) {
      /** @type {{ events: TrailEvent[] }} */
      const batch = await ask("events", { session: id, after: events.at(-1)?.seq, limit: BATCH });
      events.push(...batch.events);
      last = batch.events.length;
    }
    const found = events.filter((event) => event.event === "violation");
    const refused = events.filter((event) => event.event.endsWith("-denied"));
    sync(head, [session], () => heading(session, dialog));
    sync(violations, [[found.length, session.verdict]], () => violationsPanel(session, found));
    sync(refusals, [refused.length], () => refusalsPanel(refused, inView(refusals)));
    sync(changes, [[session.verdict, session.violations]], () => changesPanel(session));
    sync(timeline, [events.length], () => timelinePanel(id, events, inView(timeline)));
    sync(holds, [session.holds], holdsPanel);
  }

  return {
    title: `Session ${name}`,
    element: h("div", "view", head, columns, dialog),
    async update({ seq, sessions }) {
      const now = `${seq} ${sessions.find((session) => session.id === id)?.state}`;
      if (now === seen) return;
      await load().catch((error) => {
        if (!(error instanceof Refusal && error.status === 404)) throw error;
        fill(
          head,
          h(
            "div",
            "card",
            empty("No such session", "Look for it in ", h("a", { href: "#/history" }, "History"), "."),
          ),
        );
      });
      seen = now;
    },
  };
}

/**
 * @param {Session} session
 * @param {HTMLDialogElement} dialog
 */
function heading(session, dialog) {
  const { id, agent, started, ended, state } = session;
  const length = ended
    ? duration(Date.parse(ended) - Date.parse(started))
    : state === "active"
      ? age(started)
      : "unknown";
  const title = h("h1", {}, `${agent} `, h("code", "faint", id));
  const leftovers = state !== "active" && h("span", "badge warn", "Some of its processes still run");
  const stop = button("End session", () => dialog.showModal(), "danger end");
  return h(
    "section",
    {},
    h("div", "heading", title, outcome(session), session.has_processes && [leftovers, stop]),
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

/** @param {() => Promise<unknown>} stop */
function stopDialog(stop) {
  const dialog = h("dialog", { class: "card", "aria-label": "End this session?" });
  const cancel = button("Cancel", () => dialog.close());
  const confirm = button("End it", () => stop().then(() => dialog.close()), "danger solid");
  dialog.append(
    h("h2", {}, "End this session?"),
    h(
      "p",
      {},
      "This ends the agent and every process that it started. Its changes stay, and are swept as usual.",
    ),
    h("div", "actions", cancel, confirm),
  );
  return dialog;
}

/** @param {Session} session */
function changesPanel({ id, verdict, run, scope }) {
  const card = h("div", { class: "card", id: "changes" });
  const say = (/** @type {Child[]} */ ...words) => h("p", "foot faint", words);
  const partial =
    run === "exec" && !scope && say("With no scope claimed, only protected and secret paths were recorded.");
  /** @param {{ patch: string, cut: boolean }} diff */
  const show = ({ patch, cut }) => {
    const rest = cut && say("The rest is left out. ", code(`agent-shim diff ${id}`), " shows it all.");
    fill(card, patch ? allChanges(patch) : !partial && say("Nothing changed."), rest, partial);
  };
  if (verdict) ask(`sessions/${id}/diff`).then(show, (error) => fill(card, say(reason(error))));
  else fill(card, say("The diff is ready when the session has been swept."));
  return section("Changes", card);
}

/**
 * @param {string} id
 * @param {TrailEvent[]} events
 * @param {number} inView
 */
function timelinePanel(id, events, inView) {
  const lines = paged(h("ol", "timeline"), events, (event) => eventLine(event, clock), Math.max(100, inView));
  const rest =
    events.length >= MOST_EVENTS && h("p", "foot faint", code(`agent-shim log ${id}`), " has the rest.");
  return section("Timeline", h("div", "card", lines, rest));
}

/** @param {Session["holds"]} holds */
function holdsPanel(holds) {
  const rules = Object.entries(holds).map(([rule, how]) =>
    h("li", {}, rule, h("span", `badge ${TONES.get(how) ?? ""}`, how)),
  );
  return section("What holds", h("ul", "card holds", rules));
}
