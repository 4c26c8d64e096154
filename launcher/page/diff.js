// A patch, file by file.

import { h } from "./dom.js";
import { paged } from "./parts.js";

const MOST_OPEN_FILES = 10;
const HEAD = /^(diff --git |index |--- |\+\+\+ )/;
const TONES = new Map([
  ["+", "added"],
  ["-", "removed"],
  ["@", "hunk"],
]);

/**
 * A change that git could not apply has a note for a title, and its lines as comments.
 * @param {string} patch
 */
function filesOf(patch) {
  /** @type {{ title: string, lines: string[] }[]} */
  const files = [];
  let inHunk = false;
  for (const line of patch.split("\n").filter(Boolean)) {
    if (/^(diff --git |# \S)/.test(line)) {
      const title = /^diff --git ("?)a\/(.*)\1 \1b\/\2\1$/.exec(line)?.[2] ?? line.replace(/^# /, "");
      files.push({ title, lines: [] });
      inHunk = false;
      continue;
    }
    const text = line.replace(/^# {3}/, "");
    inHunk ||= text.startsWith("@@");
    if (inHunk || !HEAD.test(text)) files.at(-1)?.lines.push(text);
  }
  return files;
}

/** @param {string[]} lines */
function body(lines) {
  const draw = (/** @type {string} */ line) => h("span", TONES.get(line.charAt(0)) ?? "", line);
  return paged(h("pre", "patch"), lines, draw, 500);
}

/** @param {string} patch The change to one path. */
export function oneChange(patch) {
  return body(filesOf(patch).flatMap(({ title, lines }) => (lines.length ? lines : [title])));
}

/** @param {string} patch */
export function allChanges(patch) {
  const files = filesOf(patch);
  /** @param {{ title: string, lines: string[] }} file */
  const draw = ({ title, lines }) => {
    const count = (/** @type {string} */ sign) => lines.filter((line) => line.startsWith(sign)).length;
    const sizes = lines.length
      ? [h("span", "plus", `+${count("+")}`), h("span", "minus", `−${count("-")}`)]
      : [];
    const file = h("details", "file", h("summary", {}, h("code", {}, title), sizes));
    file.addEventListener("toggle", () => file.append(body(lines)), { once: true });
    file.open = files.length <= MOST_OPEN_FILES;
    return file;
  };
  return paged(h("div"), files, draw, 100);
}
