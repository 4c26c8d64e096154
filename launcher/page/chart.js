// Sessions and violations over time, as two rows of bars, each to its own scale.

import { h } from "./dom.js";
import { counted } from "./parts.js";

/** @typedef {{ title: string, periods: number, hours?: number, days?: number }} Span */

/** @type {Record<string, Span>} */
export const SPANS = {
  all: { title: "All time", periods: 53, days: 7 },
  day: { title: "24 hours", periods: 24, hours: 1 },
  week: { title: "7 days", periods: 28, hours: 6 },
  month: { title: "30 days", periods: 30, days: 1 },
};

/**
 * Where each period begins, and where the last ends, by the local calendar.
 * @param {Span} span
 */
export function edgesOf({ periods, hours = 0, days = 0 }) {
  const now = new Date();
  const [day, hour] = [
    now.getDate() + (days && 1),
    hours && now.getHours() - (now.getHours() % hours) + hours,
  ];
  return Array.from({ length: periods + 1 }, (_, index) => {
    const back = periods - index;
    return new Date(now.getFullYear(), now.getMonth(), day - back * days, hour - back * hours).getTime();
  });
}

/**
 * @param {Period[]} periods
 * @param {Span} span
 */
export function chart(periods, span) {
  const { format } = new Intl.DateTimeFormat(undefined, {
    year: span === SPANS.all ? "numeric" : undefined,
    month: "short",
    day: "numeric",
    hour: span.hours ? "numeric" : undefined,
  });
  /** @type {(series: "sessions" | "violations", noun: string) => HTMLElement} */
  const bars = (series, noun) => {
    const values = periods.map((period) => period[series]);
    const [most, total] = [Math.max(1, ...values), values.reduce((sum, value) => sum + value, 0)];
    const columns = periods.map((period) => {
      const bar = h("i", period[series] ? "" : "none");
      bar.style.height = `${(100 * period[series]) / most}%`;
      return h("span", { title: `${format(period.since)}: ${counted(period[series], noun)}` }, bar);
    });
    const label = `${counted(total, noun)}, at most ${Math.max(...values)} in one period`;
    return h(
      "div",
      `series ${series}`,
      h(
        "div",
        "stack",
        h("strong", {}, total.toLocaleString()),
        h("span", "faint", total === 1 ? noun : series),
      ),
      h("div", { class: "bars", role: "img", "aria-label": label }, columns),
    );
  };
  const marks = [periods[0], periods[periods.length >> 1]];
  const axis = h(
    "div",
    "axis faint",
    marks.map((period) => h("span", {}, format(period?.since))),
    h("span", {}, "Now"),
  );
  return h("figure", "chart", bars("sessions", "session"), bars("violations", "violation"), axis);
}
