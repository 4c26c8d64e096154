// A list that is loaded a page at a time, and stays as long as it was when it is loaded again.

import { reason } from "./api.js";
import { fill, h, released, sync } from "./dom.js";
import { button } from "./parts.js";

const MOST_AT_ONCE = 1000;

/**
 * @template Item
 * @param {object} options
 * @param {HTMLElement} options.into What holds the items.
 * @param {HTMLElement} [options.frame] What is hidden while there are none, if that is not `into`.
 * @param {number} options.step How many it shows at first, and how many more at each click.
 * @param {(sofar: Item[], limit: number) => Item[] | Promise<Item[]>} options.load The next ones.
 * @param {(item: Item) => Element} options.draw
 * @param {() => Child} [options.none]
 */
export function pagedList({ into, frame = into, step, load, draw, none }) {
  /** @type {Item[]} */
  let items = [];
  let [wanted, latest] = [step, Promise.resolve()];
  let [loaded, isLoading, isStale] = ["", false, false];
  const [note, more] = [h("div"), h("div", "more")];
  more.append(button("Show more", () => extend(isStale ? [] : items, wanted + step)));
  frame.hidden = more.hidden = true;

  /**
   * @param {Item[]} start
   * @param {number} count
   */
  function extend(start, count) {
    [wanted, isStale] = [count, !start.length];
    const fetchAll = async () => {
      const found = [...start];
      // One more than is shown tells whether there are more.
      for (let isFull = true; isFull && found.length <= count; ) {
        const limit = Math.min(count + 1 - found.length, MOST_AT_ONCE);
        const page = await load(found, limit);
        found.push(...page);
        isFull = page.length === limit;
      }
      await released();
      return found;
    };
    /** @type {Promise<void>} */
    const turn = fetchAll().then(
      (found) => (turn === latest ? show(found) : undefined),
      (error) => {
        loaded = "";
        fill(note, h("p", "foot failure", `This could not be loaded: ${reason(error)}.`));
      },
    );
    latest = turn;
    return turn;
  }

  /** @param {Item[]} found */
  function show(found) {
    [items, isStale] = [found, false];
    sync(into, items.slice(0, wanted), draw);
    frame.hidden = !items.length;
    more.hidden = items.length <= wanted;
    fill(note, !items.length && none?.());
  }

  return {
    element: h("div", "paged", frame, note, more),
    /** @param {number} [room] How many more to show, for items that have come at the top. */
    reload: (room = 0) => extend([], wanted + room),
    restart: () => extend([], step),
    /**
     * Reloads if `version` is new. One slow answer is waited for, so that requests do not pile up.
     * @param {string} version
     */
    async follow(version, room = () => 0) {
      if (version === loaded || isLoading) return;
      [loaded, isLoading] = [version, true];
      await extend([], wanted + room());
      isLoading = false;
    },
  };
}
