// What needs the operator, each with its way out.

import { review, stop, undo } from "./actions.js";
import { ask } from "./api.js";
import { fill, h } from "./dom.js";
import { refusalLine } from "./findings.js";
import { pagedList } from "./list.js";
import { button, counted, date, folderName } from "./parts.js";

/**
 * @param {Overview} overview
 * @param {Attention} attention
 */
export function countNeeds({ alert_count, probe }, { session_count, waiting }) {
  return alert_count + session_count + waiting.length + Number(Boolean(probe.stopped));
}

/**
 * @param {string} tone
 * @param {Child[]} title
 * @param {Child[]} detail
 * @param {Child[]} buttons
 * @param {Child[]} more
 */
function need(tone, title, detail, buttons, ...more) {
  const words = h("div", "stack", h("span", "status", title), h("span", "faint", detail));
  return h("li", `need ${tone}`, words, h("div", "buttons", buttons), more);
}

/** @param {Waiting} item */
export function waitingItem(item) {
  const { kind, path, worktree, what } = item;
  const isInside = worktree && path.startsWith(`${worktree}/`);
  const file = h("code", {}, isInside ? path.slice(worktree.length + 1) : path);
  const project = h("strong", {}, worktree ? folderName(worktree) : "a project");
  const open = [button("Review…", () => review(item))];
  if (kind === "proposal")
    return need("live", ["A session in ", project, " proposes a change"], [file, `: ${what}`], open);
  const title = isInside
    ? ["No agent can start in ", project]
    : ["A session in ", project, " has blocked launches"];
  return need("bad", title, [file, " changed, and it governs agents or git"], open);
}

/**
 * @param {Concern} concern
 * @param {() => number} seen The `seq` of what is on the screen.
 */
function concernItem({ session, unsettled, leftovers, refused, refusals }, seen) {
  const { id, agent, worktree, task, state, verdict, violations, violations_undone } = session;
  const hasViolations = unsettled && violations > 0 && !violations_undone;
  const troubles = [
    refused > 0 && `was refused ${counted(refused, "thing")}`,
    hasViolations && `has ${counted(violations, "violation")}`,
    unsettled &&
      state === "lost" &&
      (verdict ? "lost its watcher" : "lost its watcher, and is not yet swept"),
    unsettled && verdict === "incomplete" && "was not fully swept",
    leftovers > 0 && `left ${leftovers} ${leftovers === 1 ? "process" : "processes"} running`,
  ].filter((it) => typeof it === "string");
  const href = `#/session/${id}`;
  const who = h("a", { class: "stop", href }, agent, " in ", h("strong", {}, folderName(worktree)));
  const dismiss = () => ask("attention/dismiss", { session: id, through: seen() }, "POST");
  const others = refused - refusals.length;
  return need(
    hasViolations ? "bad" : "warn",
    [who, ` ${new Intl.ListFormat("en").format(troubles)}`],
    [task && `${task} · `, state === "active" ? "running" : date(session.ended ?? session.started)],
    [
      (unsettled || refused > 0) && button("Dismiss", dismiss, "quiet"),
      leftovers > 0 && button("End processes…", () => stop(session)),
      hasViolations && button("Undo violations…", () => undo(id, { violations: true })),
    ],
    refused > 0 &&
      h(
        "div",
        "refusals",
        refusals.map((refusal) => refusalLine(session, refusal)),
        others > 0 && h("a", { href }, `and ${others.toLocaleString()} more`),
      ),
  );
}

/** @param {HTMLElement} alerts They come first. */
export function attentionPanel(alerts) {
  /** @type {Attention} */
  let now = { seq: 0, sessions: [], session_count: 0, waiting: [] };
  /** @type {(Concern | Waiting | "probe")[]} */
  let items = [];
  const list = pagedList({
    into: h("ul"),
    step: 8,
    /** @type {(sofar: typeof items, limit: number) => typeof items} */
    load: (sofar, limit) => items.slice(sofar.length, sofar.length + limit),
    draw: (item) => {
      if (item === "probe")
        return need("warn", ["The probe has stopped"], ["Unshimmed agents go unseen."], []);
      return "kind" in item ? waitingItem(item) : concernItem(item, () => now.seq);
    },
  });
  const [count, card] = [h("span", "count bad"), h("div", { class: "card", id: "needs" }, list.element)];
  const all = button("Dismiss all", () => ask("attention/dismiss", { through: now.seq }, "POST"), "quiet");
  const head = h("div", "heading", h("h1", {}, "Needs you"), count, h("div", "buttons", all));
  const element = h("section", { "aria-label": "Needs you" }, head, h("div", "view close", alerts, card));
  return {
    element,
    /**
     * @param {Overview} overview
     * @param {Attention} attention
     */
    update(overview, attention) {
      now = attention;
      const [running, over] = [true, false].map((is) => now.sessions.filter((it) => it.refused > 0 === is));
      const probe = overview.probe.stopped ? [/** @type {const} */ ("probe")] : [];
      items = [...probe, ...(running ?? []), ...now.waiting, ...(over ?? [])];
      const total = countNeeds(overview, now);
      [element.hidden, card.hidden, all.hidden] = [!total, !items.length, now.session_count < 3];
      fill(count, total.toLocaleString());
      return list.reload();
    },
  };
}
