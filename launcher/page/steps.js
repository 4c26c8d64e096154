// A session's tool calls, newest first, each with what it changed and the ways to take it back.

import { undo } from "./actions.js";
import { ask } from "./api.js";
import { fileList, refLine } from "./changes.js";
import { fill, h } from "./dom.js";
import { pagedList } from "./list.js";
import { button, clock, counted, disclosure } from "./parts.js";

/**
 * @param {string} id
 * @param {(total: number) => void} count
 * @returns {Tab}
 */
export function stepsTab(id, count) {
  const [into, early] = [h("div"), h("div")];
  /** @type {Set<unknown>} */
  const opened = new Set();
  /** @type {string[]} */
  let undos = [];
  let [words, absent, look, total, arrived] = ["", "", true, 0, 0];

  /** @type {(sofar: Step[], limit: number) => Promise<Step[]>} */
  const load = async (sofar, limit) => {
    const query = { q: words, look, offset: sofar.length, limit };
    look = false;
    /** @type {Steps} */
    const page = await ask(`sessions/${id}/steps`, query);
    [arrived, total] = [total && page.total - total, page.total];
    count(total);
    absent = page.absent ?? (total ? "No step matches." : "It has made no tool call.");
    const note = page.early && `${counted(page.early, "path")} changed before any tool call. See Changes.`;
    fill(early, note ? h("p", "foot faint", note) : null);
    return page.steps.map((step) => ({ ...step, redo: redoOf(step.step, undos) }));
  };
  const draw = (/** @type {Step} */ step) =>
    disclosure("step", summary(step), () => details(id, step), opened, step.step);
  const list = pagedList({ into, step: 50, load, draw, none: () => h("p", "foot faint", absent) });
  return {
    element: h("div", { id: "steps" }, list.element, early),
    update(session) {
      undos = session.undos;
      // New steps must not push one that is being read off the end.
      const room = () => (opened.size ? arrived + 1 : 0);
      list.follow(`${session.version} ${session.state} ${undos}`, room);
    },
    search(text) {
      words = text;
      list.restart();
    },
  };
}

/**
 * The redo that would put a step back, if an undo of some steps has taken it.
 * @param {number} step
 * @param {string[]} undos
 * @returns {Undo | undefined}
 */
function redoOf(step, undos) {
  if (undos.includes(`step-${step}`)) return { step, redo: true };
  const from = undos.map((undo) => Number(undo.replace("from-", ""))).find((from) => from === step);
  return from ? { from, redo: true } : undefined;
}

/** @param {Step} step */
function summary({
  step,
  started,
  tool,
  command,
  changes,
  change_count,
  violations,
  refs = [],
  refused,
  redo,
}) {
  const named = [...changes.map((it) => it.path), ...refs.slice(0, 2).map((it) => it.name)].join(", ");
  const more =
    change_count > changes.length ? ` and ${(change_count - changes.length).toLocaleString()} more` : "";
  return [
    h("span", "number faint", step),
    h(
      "span",
      "stack",
      h("span", "call", h("strong", {}, tool), " ", h("code", {}, command.replace(/\s+/g, " "))),
      named && h("span", "call faint", `→ ${named}${more}`),
    ),
    refused && h("span", "badge warn", "refused"),
    violations > 0 && h("span", "badge bad", counted(violations, "violation")),
    redo && h("span", "badge", redo.from ? "undone from here" : "undone"),
    clock(started),
  ];
}

/**
 * @param {string} id
 * @param {Step} step
 */
function details(id, { step, command, change_count, refs = [], redo }) {
  const files = change_count ? fileList(id, { step }) : undefined;
  files?.reload();
  const hasChanges = change_count + refs.length > 0;
  const whole = h(
    "pre",
    "patch",
    command.split("\n").map((line) => h("span", {}, line)),
  );
  return h(
    "div",
    "inside",
    h("div", "framed", whole, h("ul", "refs", refs.map(refLine)), files?.element),
    h(
      "div",
      "buttons",
      redo && button("Redo…", () => undo(id, redo)),
      hasChanges && !redo?.step && button("Undo this step…", () => undo(id, { step })),
      button("Undo from here on…", () => undo(id, { from: step })),
    ),
  );
}
