// The files that a session or a step changed, each with a diff that is loaded when it is opened.

import { ask } from "./api.js";
import { fill, h } from "./dom.js";
import { pagedList } from "./list.js";
import { counted, disclosure } from "./parts.js";

const TONES = new Map([
  ["+", "added"],
  ["-", "removed"],
  ["@", "hunk"],
]);
const KINDS = new Map([
  ["added", "good"],
  ["deleted", "bad"],
]);

/** @param {string} line */
export function diffLine(line) {
  return h("span", TONES.get(line.charAt(0)) ?? "", line);
}

/**
 * @param {string} id The session's.
 * @param {{ file?: string, path?: string, step?: number }} which
 * @param {(patch: Patch) => void} [note]
 */
export function diffOf(id, which, note) {
  const remark = h("p", "foot faint");
  remark.hidden = true;
  /** @type {(sofar: string[], limit: number) => Promise<string[]>} */
  const load = async (sofar, limit) => {
    /** @type {Patch} */
    const patch = await ask(`sessions/${id}/patch`, { ...which, offset: sofar.length, limit });
    fill(remark, patch.remark);
    remark.hidden = !patch.remark;
    note?.(patch);
    return patch.lines;
  };
  const list = pagedList({ into: h("pre", "patch"), step: 500, load, draw: diffLine });
  list.reload();
  return h("div", {}, remark, list.element);
}

/** @param {{ added?: number, removed?: number }} size */
function lineCounts({ added, removed }) {
  return [
    Boolean(added) && h("span", "plus", `+${added?.toLocaleString()}`),
    Boolean(removed) && h("span", "minus", `−${removed?.toLocaleString()}`),
  ];
}

/** @param {RefMove} ref */
export function refLine({ name, before, after, foreign }) {
  /** @param {string} id */
  const short = (id) => (/^[0-9a-f]{40,}$/.test(id) ? id.slice(0, 7) : id.replace(/^ref: /, ""));
  const verb = !before ? "added" : !after ? "deleted" : "moved";
  const ends = [before, after].flatMap((id) => (id ? [short(id)] : [])).join(" → ");
  const whose = foreign && h("span", "faint", "not by this session");
  return h("li", "line", h("span", "kind live", verb), h("code", {}, name), h("code", "faint", ends), whose);
}

/**
 * @param {string} id The session's.
 * @param {{ step?: number, q?: string }} query It is read at each load.
 * @param {(changes: Changes) => void} [note]
 */
export function fileList(id, query, note) {
  /** @type {Set<unknown>} */
  const opened = new Set();
  let absent = "";
  /** @type {(sofar: ChangedFile[], limit: number) => Promise<ChangedFile[]>} */
  const load = async (sofar, limit) => {
    /** @type {Changes} */
    const changes = await ask(`sessions/${id}/changes`, { ...query, offset: sofar.length, limit });
    absent = changes.absent ?? (changes.total ? "No path matches." : "No file was changed.");
    note?.(changes);
    return changes.files;
  };
  /** @param {ChangedFile} file */
  const draw = (file) => {
    const size = h("span", "size", lineCounts(file));
    const head = [
      h("span", `kind ${KINDS.get(file.kind) ?? ""}`, file.kind.replace("-target", "")),
      h("code", "path", file.path),
      file.violation && h("span", "badge bad", "violation"),
      file.binary && h("span", "badge", "binary"),
      size,
    ];
    const body = () =>
      diffOf(id, { file: file.id, step: query.step }, (patch) => fill(size, lineCounts(patch)));
    return disclosure("file", head, body, opened, file.id);
  };
  return pagedList({ into: h("div"), step: 50, load, draw, none: () => h("p", "foot faint", absent) });
}

/**
 * All of a session's changes: refs, pushes and files.
 * @param {string} id
 * @param {(total: number) => void} count
 * @returns {Tab}
 */
export function changesTab(id, count) {
  const [query, refs, notes] = [{ q: "" }, h("ul", "refs"), h("div")];
  const files = fileList(id, query, (changes) => {
    count(changes.total);
    const others =
      changes.others && `${counted(changes.others, "other path")} changed, but not by this session.`;
    fill(
      notes,
      [...changes.notes, others].map((note) => (note ? h("p", "foot faint", note) : null)),
    );
    fill(refs, changes.refs.map(refLine));
  });
  const pushes = pagedList({
    into: h("ul", "refs"),
    step: 20,
    /** @type {(sofar: TrailEvent[], limit: number) => Promise<TrailEvent[]>} */
    load: (sofar, limit) =>
      ask("events", { session: id, kinds: "push", after: sofar.at(-1)?.seq, limit }).then((it) => it.events),
    draw: ({ command, head }) =>
      h(
        "li",
        "line",
        h("span", "kind warn", "push"),
        h("code", {}, `${command}`),
        Boolean(head) && h("code", "faint", `at ${`${head}`.slice(0, 7)}`),
      ),
  });
  return {
    element: h("div", { id: "changes" }, refs, pushes.element, files.element, notes),
    update({ version, seq, state }) {
      files.follow(`${version} ${state}`);
      pushes.follow(`${seq}`);
    },
    search(words) {
      query.q = words;
      files.restart();
    },
  };
}
