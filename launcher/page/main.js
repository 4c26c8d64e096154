// Chooses the screen, keeps it current, and takes the keyboard's shortcuts.

import { activeView } from "./active.js";
import { admit, ask, Refusal, reason } from "./api.js";
import { fill, fixed, h } from "./dom.js";
import { historyView } from "./history.js";
import { code, empty, tick } from "./parts.js";
import { sessionView } from "./session.js";

const PAUSE = 300;
const main = fixed("main");
/** @type {View} */
let view;
/** Ends the pause before the next refresh. */
let wake = () => {};

function route() {
  const [path = "", query] = location.hash.slice(2).split("?");
  const [screen, name] = path.split("/");
  if (screen === "session" && name) view = sessionView(name);
  else view = screen === "history" ? historyView(new URLSearchParams(query ?? "span=month")) : activeView();
  fixed("#to-active").ariaCurrent = path ? null : "page";
  fixed("#to-history").ariaCurrent = screen === "history" ? "page" : null;
  wake();
}

async function refresh() {
  const shown = view;
  /** @type {Overview} */
  const overview = await ask("overview");
  await shown.update(overview);
  if (!shown.element.isConnected) {
    fill(main, shown.element);
    scrollTo(0, 0);
    (main.querySelector("input") && wantsSearch ? fixed("main input") : main).focus({ preventScroll: true });
    wantsSearch = false;
  }
  const alerts = overview.alert_count;
  document.title = `${alerts ? `(${alerts}) ` : ""}${shown.title} · agent-shim`;
  fixed("#alert-count").hidden = !alerts;
  say("#alert-count", `${alerts}`);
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

/** @param {unknown} [error] */
function report(error) {
  const isLockedOut = error instanceof Refusal && error.status === 401;
  fixed("#connection").className = error ? "status bad" : "status good";
  say("#connection", error ? "Offline" : "Live");
  fixed("#trouble").hidden = !error || isLockedOut;
  if (error) say("#trouble", `This may be out of date: ${reason(error)}. Trying again.`);
  if (isLockedOut && !main.querySelector("#locked-out")) {
    const help = [
      "A link admits one browser, until the dashboard ends. Run ",
      code("agent-shim dashboard"),
      " for another. ",
    ];
    const warning = "If this one was new, someone else has used it: end the dashboard and start it again.";
    fill(
      main,
      h("div", { class: "card", id: "locked-out" }, empty("This link has been used", ...help, warning)),
    );
  }
}

let wantsSearch = false;

/** @param {number} step */
function moveFocus(step) {
  /** @type {HTMLElement[]} */
  const stops = [...main.querySelectorAll(/** @type {"a"} */ ("a.opens, summary"))];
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
addEventListener("hashchange", route);
addEventListener("visibilitychange", () => wake());

route();
await admit().catch(report);
for (;;) {
  const pause = new Promise((resolve) => {
    wake = () => resolve(undefined);
    setTimeout(resolve, document.hidden ? PAUSE * 10 : PAUSE);
  });
  await refresh().then(() => report(), report);
  await pause;
}
