// What the operator can do: undo, allow, accept or drop, and end. Each shows its shell command.

import { ask } from "./api.js";
import { diffLine, diffOf } from "./changes.js";
import { openDialog, output, shellCommand } from "./dialog.js";
import { h } from "./dom.js";
import { describe } from "./events.js";
import { button, facts, folderName, ruleOf } from "./parts.js";

/** @param {Undo} choice */
function chosen({ step, from, violations }) {
  if (step) return `step ${step}`;
  if (from) return `everything from step ${from}`;
  return violations ? "the violations" : "the session";
}

/**
 * Shows what would change, and changes it on a yes.
 * @param {string} id
 * @param {Undo} choice
 */
export async function undo(id, choice) {
  const [dialog, path] = [openDialog(), `sessions/${id}/undo`];
  const [verb, done] = choice.redo ? ["Redo", "Redone"] : ["Undo", "Undone"];
  const title = `${verb} ${chosen(choice)}?`;
  /** @type {() => Promise<Ran>} */
  const preview = () => ask(path, { ...choice }, "GET", null);

  /** @type {(plan: Ran, lead: string) => void} */
  const offer = (plan, lead) => {
    const go = async () => {
      /** @type {Ran} */
      const ran = await ask(path, { ...choice, plan: plan.digest }, "POST");
      if (ran.outdated) return offer(await preview(), "More has changed meanwhile. This is the plan now:");
      const heading =
        ran.exit === 0 ? done : ran.exit === 2 ? `Partly ${done.toLowerCase()}` : `${verb} failed`;
      dialog.show(heading, [...output(ran), shellCommand(ran.command)]);
    };
    const hasWork = plan.printed.total > 0;
    const words = hasWork ? lead : "Nothing would change.";
    const content = [h("p", {}, words), ...output(plan), shellCommand(plan.command)];
    dialog.show(title, content, hasWork && button(verb, go, "primary"));
  };
  const plan = await dialog.load(title, preview());
  if (plan) offer(plan, "This is what will change. What it replaces is kept, so you can take it back.");
}

/** What a yes lets the agent do, by the kind of refusal. */
const RISKS = new Map([
  ["read-denied", "The agent will be able to read it, and what it reads goes to its model."],
  ["write-denied", "The agent will be able to read and change it, and all that is in it."],
  ["command-denied", "The agent will be able to run exactly this line."],
]);

/**
 * @param {Running} session
 * @param {TrailEvent} refusal
 */
export async function allow({ id, state, worktree }, refusal) {
  const [dialog, path] = [openDialog(), `sessions/${id}/refusals/${refusal.seq}`];
  /** @type {Remedy | null} */
  const remedy = await dialog.load("Allow this?", ask(path));
  if (!remedy) return;
  const { title, subject } = describe(refusal);
  /** @type {[string, Child]} */
  const refused = [title, h("code", {}, subject)];
  if ("obstacle" in remedy)
    return dialog.show("Nothing to grant", [facts([refused, ["Why", remedy.obstacle]])]);

  const { grant, caution } = remedy;
  /** @type {(once: boolean, label: string, reach: string) => HTMLElement} */
  const option = (once, label, reach) => {
    const make = async () => {
      /** @type {Ran} */
      const ran = await ask(path, { grant, once, confirmed: Boolean(caution) }, "POST");
      dialog.show(ran.exit === 0 ? "Granted" : "Not granted", [...output(ran), shellCommand(ran.command)]);
    };
    const warn = () =>
      dialog.show(
        "Are you sure?",
        [
          h("p", "caution", `Think twice, since ${caution}. `, RISKS.get(refusal.event)),
          facts([
            ["Grant", h("code", {}, grant)],
            ["Holds", reach],
          ]),
        ],
        button("Yes, allow it", make, "danger solid"),
      );
    const line = shellCommand(once ? remedy.once : remedy.project);
    return h(
      "div",
      "option",
      button(label, caution ? warn : make, "primary"),
      h("span", "faint", reach),
      line,
    );
  };
  dialog.show("Allow this?", [
    facts([refused, ["Rule", ruleOf(refusal)], ["Grant", h("code", {}, grant)]]),
    state === "active" && option(true, "For this session", "Until it ends. Nothing is saved."),
    option(false, "For this project", `For every agent in ${folderName(worktree)}, until you revoke it.`),
  ]);
}

/**
 * Shows a proposal, or a change that blocks launches, in full.
 * @param {Waiting} item
 */
export async function review(item) {
  const dialog = openDialog();
  /** @type {(drop: boolean) => () => Promise<void>} */
  const settle = (drop) => async () => {
    /** @type {Ran} */
    const ran = await ask(`waiting/${item.id}`, { drop }, "POST");
    const heading = ran.exit !== 0 ? "That failed" : drop ? "Dropped" : "Accepted";
    dialog.show(heading, [...output(ran), shellCommand(ran.command)]);
  };
  const [title, file] = ["Accept this change?", h("code", "subject", item.path)];
  const accept = button("Accept", settle(false), "primary");
  /** @type {{ lines: string[], global: boolean, changed_again: boolean } | null} */
  const now = await dialog.load(title, ask(`waiting/${item.id}`));
  if (!now) return;
  if (item.kind === "block") {
    const putBack = async () => {
      /** @type {Session} */
      const { violations } = await ask(`sessions/${item.session}`);
      dialog.close();
      undo(item.session, { violations: violations > 0 });
    };
    const lead = h(
      "p",
      {},
      `It has changed already, and no agent starts until you decide. The rule: ${item.what}.`,
    );
    const diff = h("div", "framed", diffOf(item.session, { path: item.path }));
    const stale = "It has changed again since this diff. You accept what is in it now, so read it first.";
    return dialog.show(
      title,
      [file, lead, now.changed_again && h("p", "caution", stale), diff, shellCommand(item.accept)],
      button("Put it back…", putBack),
      accept,
    );
  }
  const reach = now.global ? "in every project" : "for you and for later sessions";
  const lead = h(
    "p",
    {},
    `It holds only inside its session. Accepted, it holds ${reach}, outside the walls too.`,
  );
  const diff = h("div", "framed", h("pre", "patch", now.lines.map(diffLine)));
  const commands = [item.accept, item.drop].map(shellCommand);
  dialog.show(title, [file, lead, diff, ...commands], button("Drop", settle(true)), accept);
}

/** @param {Running} session */
export function stop({ id, state }) {
  const dialog = openDialog();
  const [title, words] =
    state === "active"
      ? ["End this session?", "This ends the agent and every process that it started."]
      : ["End its processes?", "This ends every process that the agent left running."];
  const end = () => ask(`sessions/${id}/stop`, {}, "POST").then(dialog.close);
  const content = [
    h("p", {}, words, " Its changes stay, and are swept."),
    shellCommand(`agent-shim stop ${id}`),
  ];
  dialog.show(title, content, button("End it", end, "danger solid"));
}
