// One session: what it broke, what it was refused, what it changed, and when.

import { ask, Refusal, reason } from "./api.js";
import { allChanges, oneChange } from "./diff.js";
import { fill, h, sync } from "./dom.js";
import { describe, eventLine } from "./events.js";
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
    sync(head, [session], heading);
    sync(violations, [[found.length, session.verdict]], () => violationsPanel(session, found));
    sync(refusals, [refused.length], () => refusalsPanel(refused));
    sync(changes, [[session.verdict, session.violations]], () => changesPanel(session));
    sync(timeline, [events.length], () => timelinePanel(id, events));
    sync(holds, [session.holds], holdsPanel);
  }

  return {
    title: `Session ${name}`,
    element: h("div", "view", head, columns),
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

/** @param {Session} session */
function heading(session) {
  const { id, agent, started, ended, state } = session;
  const length = ended
    ? duration(Date.parse(ended) - Date.parse(started))
    : state === "active"
      ? age(started)
      : "unknown";
  const title = h("h1", {}, `${agent} `, h("code", "faint", id));
  const mayRun = state === "active" || !session.verdict;
  return h(
    "section",
    {},
    h("div", "heading", title, outcome(session), mayRun && stopButton(session)),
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

/** @param {Session} session */
function stopButton({ id, agent }) {
  const dialog = h("dialog", { class: "card", "aria-label": "End this session?" });
  const stop = () => ask(`sessions/${id}/stop`, {}, "POST").then(() => dialog.close());
  dialog.append(
    h("h2", {}, "End this session?"),
    h(
      "p",
      {},
      `This ends ${agent} and every process that it started. Its changes stay, and are swept as usual.`,
    ),
    h(
      "div",
      "actions",
      button("Cancel", () => dialog.close()),
      button("End it", stop, "danger solid"),
    ),
  );
  return h(
    "div",
    "end",
    button("End session", () => dialog.showModal(), "danger"),
    dialog,
  );
}

/**
 * @param {Session} session
 * @param {TrailEvent[]} found
 */
function violationsPanel({ id, verdict, violations }, found) {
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

/** @param {TrailEvent[]} refused */
function refusalsPanel(refused) {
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
  return section("Refused", h("div", "card", paged(h("ul", "findings"), [...same.values()], draw, 25)));
}

/**
 * @param {TrailEvent} event
 * @param {string} [author] What to say if no program is known.
 */
function explanation({ rule, program, remedy }, author) {
  /** @type {[string, Child | Child[]][]} */
  const pairs = [["Rule", `${rule}`]];
  if (program || author)
    pairs.push(["Program", program ? h("code", {}, `${program}`) : h("span", "faint", author)]);
  if (remedy?.action === "add") {
    const file = remedy.to === "scope" ? "the scope manifest" : "your AGENT_POLICY.yaml";
    pairs.push(["To allow", ["add ", h("code", "chip remedy", remedy.line), ` to ${file}`]]);
  } else if (remedy) {
    pairs.push(["To allow", ["remove ", code(remedy.line), ` from ${remedy.from}`]]);
  }
  return facts(pairs);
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
 */
function timelinePanel(id, events) {
  const lines = paged(h("ol", "timeline"), events, (event) => eventLine(event, clock), 100);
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
