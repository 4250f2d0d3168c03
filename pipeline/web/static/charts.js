// Small charts. The drawing stretches to its box, and the labels are ordinary text around it.

import { h, moment } from "./dom.js";

const HEIGHT = 100;

/** Return the least of 1, 2, 4, 6, 8 or 10 times a power of ten that covers the value. */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(value || 1));
  return power * [1, 2, 4, 6, 8, 10].find((step) => step * power >= value * 0.9999);
}

function frame({ values, format, ends, hints }, draw) {
  const top = ceiling(Math.max(...values));
  const y = (value) => HEIGHT * (1 - value / top);
  const viewBox = `0 0 ${values.length} ${HEIGHT}`;
  const hint = (text, x) => h("rect.hint", { x, width: 1, height: HEIGHT }, h("title", text));
  return h(
    "div.chart",
    h(
      "div.scale",
      [top, top / 2, 0].map((tick) => h("span", format(tick))),
    ),
    h("svg", { viewBox, preserveAspectRatio: "none" }, draw(y), hints?.map(hint)),
    h(
      "div.ends",
      ends.map((end) => h("span", end)),
    ),
  );
}

/** `kinds` gives each bar's colour. */
export function bars(chart) {
  const gap = chart.values.length > 150 ? 0 : chart.values.length > 12 ? 0.12 : 0.2;
  return frame(chart, (y) => {
    const outlines = {};
    chart.values.forEach((value, x) => {
      const kind = chart.kinds?.[x] ?? "known";
      outlines[kind] ??= "";
      outlines[kind] += `M${x + gap} ${HEIGHT}V${y(value)}H${x + 1 - gap}V${HEIGHT}Z`;
    });
    return Object.entries(outlines).map(([kind, d]) => h(`path.bars.${kind}`, { d }));
  });
}

/** The line breaks where values are null. */
export function line(chart) {
  return frame(chart, (y) => {
    const runs = [];
    chart.values.forEach((value, x) => {
      if (value === null) return;
      if ((chart.values[x - 1] ?? null) === null) runs.push([]);
      runs.at(-1).push([x + 0.5, y(value)]);
    });
    return runs.map((points) => {
      const [left, right] = [points[0][0] - 0.5, points.at(-1)[0] + 0.5];
      const d = `M${left},${points[0][1]}L${points.join("L")}H${right}`;
      const area = `${d}V${HEIGHT}H${left}Z`;
      return [h(`path.area.${chart.kind}`, { d: area }), h(`path.stroke.${chart.kind}`, { d })];
    });
  });
}

/** Return the labels and the hints of a series that starts at `start` and moves by `step`. */
export function overTime({ start, step }, values, describe) {
  const span = step * values.length;
  const style =
    span > 43200
      ? { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" }
      : { timeStyle: span > 600 ? "short" : "medium" };
  return {
    values,
    ends: [start, start + span].map((time) => new Date(1000 * time).toLocaleString([], style)),
    hints: values.map((value, x) => `${moment(start + x * step)}: ${describe(value, x)}`),
  };
}

export const meter = (share, kind) =>
  h("span.meter", h(`span.${kind}`, { style: { width: `${100 * Math.max(0, share)}%` } }));
