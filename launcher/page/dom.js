// Building the page. Every string becomes a text node, so nothing from an agent is ever markup.

/** Control characters and direction marks, which could hide or reorder what the operator reads. */
const UNSEEN = /(?!\t)[\p{Cc}\p{Bidi_Control}\u200b\u2028\u2029\ufeff]/gu;

/** @param {string} text */
function visible(text) {
  return text.replace(UNSEEN, (mark) => `\\u{${mark.codePointAt(0)?.toString(16)}}`);
}

/**
 * @param {Element} parent
 * @param {(Child | Child[])[]} children
 */
export function fill(parent, ...children) {
  const shown = children.flat().filter((child) => child || child === 0);
  parent.replaceChildren(...shown.map((child) => (child instanceof Node ? child : visible(String(child)))));
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Record<string, string>} attributes A string is the class.
 * @param {(Child | Child[])[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  const named = typeof attributes === "string" ? { class: attributes } : attributes;
  for (const [name, value] of Object.entries(named)) {
    if (value) element.setAttribute(name, visible(value));
  }
  fill(element, ...children);
  return element;
}

/** @type {WeakMap<Element, string>} */
const drawnFrom = new WeakMap();

/**
 * Gives `parent` one child for each item. An unchanged child stays, and with it focus and selection.
 * @template Item
 * @param {Element} parent
 * @param {Item[]} items
 * @param {(item: Item) => Element} draw
 */
export function sync(parent, items, draw) {
  const old = new Map([...parent.children].map((child) => [drawnFrom.get(child), child]));
  const wanted = items.map((item) => {
    const source = JSON.stringify(item);
    const child = old.get(source) ?? draw(item);
    old.delete(source);
    drawnFrom.set(child, source);
    return child;
  });
  const kept = new Set(wanted);
  for (const child of [...parent.children]) {
    if (!kept.has(child)) child.remove();
  }
  let next = parent.firstElementChild;
  for (const child of wanted) {
    if (child === next) next = child.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}

/** Waits until no button is held down. One that is drawn anew between press and release loses the click. */
export async function released() {
  while (document.querySelector("main :is(button, a, summary):active"))
    await new Promise(requestAnimationFrame);
}

/** @param {string} selector An element of index.html. */
export function fixed(selector) {
  return /** @type {HTMLElement} */ (document.querySelector(selector));
}
