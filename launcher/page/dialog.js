// The box in which an action is reviewed, confirmed and reported.

import { reason } from "./api.js";
import { fill, h } from "./dom.js";
import { button } from "./parts.js";

/** Opens an empty dialog. It leaves the page when it is closed. */
export function openDialog() {
  const element = h("dialog", "card");
  element.addEventListener("close", () => element.remove());
  document.body.append(element);
  /**
   * The focus goes to the way out, so that a second Enter confirms nothing.
   * @param {string} title
   * @param {Child[]} content
   * @param {Child[]} actions
   */
  const show = (title, content, ...actions) => {
    if (!element.isConnected) return;
    const leave = button(actions.some(Boolean) ? "Cancel" : "Close", () => element.close());
    element.ariaLabel = title;
    fill(element, h("h2", {}, title), h("div", "content", content), h("div", "actions", leave, actions));
    if (!element.open) element.showModal();
    leave.focus();
  };
  return {
    show,
    close: () => element.close(),
    /**
     * Waits for what the dialog is to show. If that fails, it says why, and the result is `null`.
     * @template Answer
     * @param {string} title
     * @param {Promise<Answer>} answer
     */
    load(title, answer) {
      show(title, [h("p", "faint", "Looking…")]);
      return answer.catch((error) => {
        show(title, [h("p", "failure", `That failed: ${reason(error)}.`)]);
        return null;
      });
    },
  };
}

/** @param {string} line */
export function shellCommand(line) {
  const text = h("code", {}, line);
  // What is copied is what is shown, with no control character that a terminal would act on.
  const copy = button("Copy", async () => {
    await navigator.clipboard.writeText(text.textContent);
    fill(copy, "Copied");
  });
  return h("div", "command", text, copy);
}

/**
 * What a command printed and what it remarked.
 * @param {Ran} ran
 */
export function output({ printed, said, exit }) {
  /** @param {Lines} all */
  const lines = ({ lines, total }) => [
    ...lines.map((line) => h("li", {}, line)),
    total > lines.length && h("li", "faint", `and ${(total - lines.length).toLocaleString()} more`),
  ];
  return [
    printed.total > 0 && h("ul", "printed", lines(printed)),
    said.total > 0 && h("ul", exit === 1 ? "said failure" : "said", lines(said)),
  ];
}
