// Chooses the screen, keeps it current, and takes the keyboard's shortcuts.

import { activeView } from "./active.js";
import { admit, ask, Failure, keepToken, reason } from "./api.js";
import { countNeeds } from "./attention.js";
import { fill, fixed, h, sync } from "./dom.js";
import { historyView } from "./history.js";
import { code, empty, tick } from "./parts.js";
import { sessionView } from "./session.js";

const PAUSE = 300;
const main = fixed("main");
/** @type {View} */
let view;
/** Ends the pause before the next refresh. */
let wake = () => {};

/** What needs the operator is asked for again after an event or an action, and otherwise this often. */
const ATTENTION_PAUSE = 1000;
/** @type {{ answer: Attention, time: number } | undefined} */
let attention;
/** @type {{ view: View, hash: string, top: number, focus: Element | null } | undefined} History, as it was left. */
let left;
let hasBeenAdmitted = false;
/** @type {string | undefined} Why the link was not enough. */
let doubt;

/** @param {HashChangeEvent} [event] */
function route(event) {
  if (event && view.title === "History") {
    left = { view, hash: new URL(event.oldURL).hash, top: scrollY, focus: document.activeElement };
  }
  const [path = "", query] = location.hash.slice(2).split("?");
  const [screen, name] = path.split("/");
  if (screen === "session" && name) view = sessionView(name);
  else if (screen !== "history") view = activeView();
  else
    view = left?.hash === location.hash ? left.view : historyView(new URLSearchParams(query ?? "span=month"));
  fixed("#to-active").ariaCurrent = path ? null : "page";
  fixed("#to-history").ariaCurrent = screen === "history" ? "page" : null;
  closeDialog();
  wake();
}

function closeDialog() {
  document.querySelector("dialog")?.close();
}

async function refresh() {
  const shown = view;
  /** @type {Overview} */
  const overview = await ask("overview");
  hasBeenAdmitted = true;
  if (attention?.answer.seq !== overview.seq || Date.now() - attention.time > ATTENTION_PAUSE) {
    attention = { answer: await ask("attention"), time: Date.now() };
  }
  const needs = countNeeds(overview, attention.answer);
  await shown.update(overview, attention.answer);
  if (!shown.element.isConnected) {
    const place = left?.view === shown ? left : undefined;
    fill(main, shown.element);
    scrollTo(0, place?.top ?? 0);
    const focus = wantsSearch ? main.querySelector("input") : place?.focus;
    (focus instanceof HTMLElement && main.contains(focus) ? focus : main).focus({ preventScroll: true });
    wantsSearch = false;
  }
  document.title = `${needs ? `(${needs}) ` : ""}${shown.title} · agent-shim`;
  fixed("#need-count").hidden = !needs;
  say("#need-count", `${needs}`);
  say("#whose", `${overview.user}@${overview.host}`);
  tick();
}

/**
 * Writes only a change, which a screen reader then announces once.
 * @param {string} selector
 * @param {string} text
 */
function say(selector, text) {
  if (fixed(selector).textContent !== text) fill(fixed(selector), text);
}

/**
 * What to say in place of the screen, if waiting will not help.
 * @param {unknown} error
 * @returns {[title: string, cause: string, wantsToken?: boolean] | undefined}
 */
function deadEnd(error) {
  if (error instanceof Failure && error.status === 0) {
    return ["The dashboard has stopped", "Your sessions go on without it."];
  }
  if (!(error instanceof Failure && error.status === 401)) return;
  if (hasBeenAdmitted) return ["The dashboard was restarted", "Each start has new links."];
  if (doubt) return ["This browser needs the token", `The link is not enough here: ${doubt}.`, true];
  const warning = "If this one was new, someone else has used it: end the dashboard and start it again.";
  return ["This link has been used", `A link admits one browser. ${warning}`];
}

/** @param {unknown} [error] */
function report(error) {
  const end = deadEnd(error);
  fixed("#connection").className = error ? "status bad" : "status good";
  say("#connection", error ? "Offline" : "Live");
  fixed("#trouble").hidden = !error || Boolean(end);
  if (error) say("#trouble", `This may be out of date: ${reason(error)}. Trying again.`);
  if (!end) return;
  const remedy = [" Run ", code("agent-shim dashboard"), " and open the link that it prints."];
  sync(main, [end], ([title, cause, wantsToken]) =>
    h("div", "card", empty(title, cause, ...(wantsToken ? [h("br"), tokenField()] : remedy))),
  );
  document.title = "Offline · agent-shim";
  fixed("#need-count").hidden = true;
  closeDialog();
}

function tokenField() {
  const field = h("input", { type: "password", placeholder: "Token", "aria-label": "Token" });
  field.addEventListener("input", () => keepToken(field.value));
  return field;
}

let wantsSearch = false;

/** @param {number} step */
function moveFocus(step) {
  /** @type {HTMLElement[]} */
  const stops = [...main.querySelectorAll(/** @type {"a"} */ ("a.opens, a.stop, summary"))].filter((it) =>
    it.checkVisibility(),
  );
  const at = stops.indexOf(/** @type {HTMLElement} */ (document.activeElement));
  stops[Math.max(0, Math.min(stops.length - 1, at + step))]?.focus();
}

function search() {
  const field = main.querySelector("input");
  wantsSearch = !field;
  if (field) field.focus();
  else location.assign("#/history");
}

const SHORTCUTS = new Map([
  ["a", () => location.assign("#/")],
  ["h", () => location.assign("#/history")],
  ["/", search],
  ["j", () => moveFocus(1)],
  ["k", () => moveFocus(-1)],
]);

addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof Element && event.target.closest("main input, select, dialog");
  const shortcut = SHORTCUTS.get(event.key);
  if (!shortcut || isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  if (!fixed("#shortcuts").matches(":checked")) return;
  event.preventDefault();
  shortcut();
});
addEventListener("acted", () => {
  if (attention) attention.time = 0;
  wake();
});
addEventListener("visibilitychange", () => wake());

history.scrollRestoration = "manual";
await admit().then((why) => {
  doubt = why;
}, report);
route();
addEventListener("hashchange", route);
for (;;) {
  const pause = new Promise((resolve) => {
    wake = () => resolve(undefined);
    setTimeout(resolve, document.hidden ? PAUSE * 10 : PAUSE);
  });
  await refresh().then(() => report(), report);
  await pause;
}
