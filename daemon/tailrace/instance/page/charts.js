// One measure over the last minutes, with its present value.

import { h } from "./dom.js";

const SHORTEST_SECONDS = 60;
const GAP_SECONDS = 6; // A longer silence breaks the line.

/** `points` are [time, value]. `pointer` is how far across the plot the mouse is, if it is there. */
export function chart({ title, unit, points, now, isLive, format, axis, pointer }) {
  const known = points.filter(([, value]) => value != null);
  const span = Math.max(SHORTEST_SECONDS, now - (points[0]?.[0] ?? now));
  const age = `${Math.round(span / 60)} min`;
  const top = roundUp(Math.max(1, ...known.map(([, value]) => value)));
  const x = (time) => (100 - (100 * (now - time)) / span).toFixed(2);
  const y = (value) => (100 - (100 * value) / top).toFixed(2);

  const runs = [];
  known.forEach((point, index) => {
    if (!index || point[0] - known[index - 1][0] > GAP_SECONDS) runs.push([]);
    runs.at(-1).push(point);
  });
  const line = (run) => "M" + run.map(([time, value]) => `${x(time)},${y(value)}`).join("L");
  const area = (run) => `${line(run)}V100H${x(run[0][0])}Z`;

  const pointed = pointer != null && known.find(([time]) => x(time) >= 100 * pointer);
  const value = pointed ? pointed[1] : isLive ? points.at(-1)?.[1] : null;
  const when = pointed && `at ${new Date(1000 * pointed[0]).toLocaleTimeString()}`;
  return h(
    "section.card.chart",
    h("h2", title),
    h("p.figure", format(value), " ", h("small", [unit, when].filter(Boolean).join(" "))),
    h(
      "div.plot",
      h("div.y-axis", h("span", axis(top)), h("span", "0")),
      h(
        "svg",
        {
          viewBox: "0 0 100 100",
          preserveAspectRatio: "none",
          role: "img",
          "aria-label": `${title} over the last ${age}`,
          "data-chart": title,
        },
        [0, 50, 100].map((at) => h("line.grid", { x1: 0, x2: 100, y1: at, y2: at })),
        h("path.area", { d: runs.map(area).join("") }),
        h("path.line", { d: runs.map(line).join("") }),
        pointed && h("line.cursor", { x1: x(pointed[0]), x2: x(pointed[0]), y1: 0, y2: 100 }),
      ),
      h("div.x-axis", h("span", `${age} ago`), h("span", "now")),
    ),
  );
}

function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 3, 5, 10].find((step) => step * power >= value) * power;
}
