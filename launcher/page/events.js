// Events, in words.

import { h } from "./dom.js";

/** Each kind's title, its tone, and the field that says most. */
const KINDS = new Map([
  ["session-started", ["Started", "live", "worktree"]],
  ["session-ended", ["Ended", "", ""]],
  ["session-lost", ["Swept after its watcher was lost", "warn", ""]],
  ["session-stopped", ["Ended by you", "", ""]],
  ["violation", ["Violation", "bad", "path"]],
  ["sweep-incomplete", ["Sweep incomplete", "warn", "reason"]],
  ["limit-reached", ["Limit reached", "warn", "text"]],
  ["command-denied", ["Command refused", "warn", "command"]],
  ["write-denied", ["Write refused", "warn", "path"]],
  ["read-denied", ["Read refused", "warn", "path"]],
  ["socket-denied", ["Socket refused", "warn", "path"]],
  ["host-denied", ["Host refused", "warn", "host"]],
  ["host-reached", ["Host reached", "", "host"]],
  ["token-denied", ["Token refused", "warn", "path"]],
  ["token-used", ["Token used", "", "path"]],
  ["step", ["Step", "", "command"]],
  ["push", ["Push", "", "command"]],
  ["acknowledged", ["Change acknowledged", "", "path"]],
  ["notice", ["Notice", "", "text"]],
  ["shim-init-failed", ["Launch refused", "warn", "reason"]],
  ["unshimmed-agent", ["Unshimmed agent", "bad", "folder"]],
  ["alert-acknowledged", ["Alert acknowledged", "", ""]],
]);
const SHOWN_ELSEWHERE = [
  "door",
  "seq",
  "time",
  "session",
  "event",
  "hash",
  "cause",
  "through",
  "rule",
  "parents",
  "alert",
  "allow",
];

/** @param {TrailEvent} event */
export function describe(event) {
  const plain = event.event.charAt(0).toUpperCase() + event.event.slice(1).replaceAll("-", " ");
  const [title = plain, tone = "", field = ""] = KINDS.get(event.event) ?? [];
  return { title, tone, field, subject: `${event[field] ?? ""}` };
}

/**
 * @param {TrailEvent} event
 * @param {(time: string) => HTMLElement} when
 */
export function eventLine(event, when) {
  const { title, tone, field, subject } = describe(event);
  const rest = Object.entries(event)
    .filter(([name, value]) => name !== field && !SHOWN_ELSEWHERE.includes(name) && (value || value === 0))
    .map(([name, value]) => `${name.replaceAll("_", " ")}: ${[value].flat().map(inWords).join(", ")}`);
  const isProse = field === "text" || field === "reason";
  const what = [h("strong", {}, title), subject && h(isProse ? "span" : "code", {}, subject)];
  return h(
    "li",
    tone,
    when(event.time),
    h("div", "stack", what, rest.length > 0 && h("span", "faint", rest.join(" · "))),
  );
}

/** @param {unknown} value */
function inWords(value) {
  return typeof value === "object" ? JSON.stringify(value) : `${value}`;
}
