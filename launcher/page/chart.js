// Sessions and violations over time, as two rows of bars, each to its own scale.

import { h } from "./dom.js";
import { counted } from "./parts.js";

/** @typedef {{ since?: number, until?: number, edges: number[], hours: number }} Span */

export const SPANS = { all: "All time", day: "24 hours", week: "7 days", month: "30 days", range: "Dates…" };
const DAYS = new Map([
  ["day", 1],
  ["week", 7],
  ["month", 30],
]);
const HOUR = 3_600_000;
const YEAR = 366 * 24 * HOUR;
const MOST_PERIODS = 60;

/**
 * The times that the filters mean, and where the chart's periods begin within them, by the local calendar.
 * @param {URLSearchParams} chosen
 * @returns {Span}
 */
export function spanOf(chosen) {
  const [name, now] = [chosen.get("span") ?? "", Date.now()];
  /** @type {(field: string, later: number) => number | undefined} */
  const midnight = (field, later) => {
    const day = new Date(name === "range" ? `${chosen.get(field)}T00:00` : Number.NaN);
    return day.setDate(day.getDate() + later) || undefined;
  };
  const days = DAYS.get(name);
  // To the minute, so that the chart is not drawn anew at each refresh.
  const since = days ? now - (now % 60_000) - days * 24 * HOUR : midnight("from", 0);
  const until = midnight("to", 1);
  const end = until ?? now + 1;
  const start = Math.min(since ?? end - (end % (24 * HOUR)) - YEAR, end - 1);
  const least = (end - start) / HOUR / MOST_PERIODS;
  const hours = [1, 6, 24].find((it) => it >= least) ?? Math.ceil(least / 168) * 168;
  const [edges, edge] = [[start], new Date(start)];
  edge.setHours(edge.getHours() - (edge.getHours() % hours), 0, 0, 0);
  do edges.push(Math.min(edge.setHours(edge.getHours() + hours), until ?? Number.POSITIVE_INFINITY));
  while (edge.getTime() < end);
  return { since, until, edges: edges.map((it) => Math.max(it, start)), hours };
}

/**
 * @param {Period[]} periods
 * @param {Span} span
 */
export function chart(periods, span) {
  const { format } = new Intl.DateTimeFormat(undefined, {
    year: span.hours > 24 ? "numeric" : undefined,
    month: "short",
    day: "numeric",
    hour: span.hours < 24 ? "numeric" : undefined,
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
    h("span", {}, span.until ? format(span.until - 1) : "Now"),
  );
  return h("figure", "chart", bars("sessions", "session"), bars("violations", "violation"), axis);
}
