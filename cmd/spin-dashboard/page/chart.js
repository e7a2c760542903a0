// Curves over steps. Everything is placed in percent, so nothing needs measuring or redrawing when the window changes.
import { h } from "./dom.js";
import { count, figure } from "./format.js";

const MOST_DOTS = 40;

// Round values within the range, at most `most` gaps in all.
function ticks(least, greatest, most, finest = 0) {
  const rough = Math.max((greatest - least) / most, finest);
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.999);
  const first = Math.ceil(least / gap), length = Math.min(Math.floor(greatest / gap) - first, most) + 1;

  return Array.from({ length }, (_, i) => +((first + i) * gap).toPrecision(12));
}

const scale = (least, greatest) => (value) => +((100 * (value - least)) / (greatest - least || 1)).toFixed(2);

function valueAxis(points, { fromZero, logarithmic, tickCount }) {
  const values = points.flatMap((point) => point.slice(1)).filter((value) => !logarithmic || value > 0);
  const [least, greatest] = values.length ? [Math.min(...values), Math.max(...values)] : [1, 1];

  if (logarithmic) {
    const [low, high] = [least / 1.1, greatest * 1.1];
    const height = scale(Math.log(high), Math.log(low));
    const decades = ticks(Math.log10(low) - 1, Math.log10(high), tickCount, 1).map((power) => 10 ** power);
    const marks = high / low < 8 ? ticks(low, high, tickCount) : high / low > 300 ? decades : decades.flatMap((d) =>
      [d, 2 * d, 5 * d]);

    return { marks: marks.filter((mark) => mark >= low && mark <= high), y: (value) =>
      height(Math.log(Math.max(value, low))) };
  }

  const margin = Math.max((greatest - least) / 16, Math.abs(greatest) / 100) || 1;
  const [low, high] = [fromZero ? Math.min(least, 0) : least - margin, greatest + margin];
  return { marks: ticks(low, high, tickCount), y: scale(high, low) };
}

function trace(points, x, y) {
  const through = (some, column) => some.map((point) => `${x(point[0])},${y(point[column] ?? point[1])}`).join(" ");

  return [
    points[0]?.length > 2 &&
      h("polygon.spread", { points: `${through(points, 3)} ${through([...points].reverse(), 2)}` }),
    h("polyline.curve", { points: through(points, 1) }),
  ];
}

const stretched = (selector, ...content) =>
  h(selector, { viewBox: "0 0 100 100", preserveAspectRatio: "none" }, content);

export function sparkline(points) {
  const means = points.map((point) => point.slice(0, 2)), values = means.map(([, mean]) => mean);
  if (means.length < 2) return null;

  const x = scale(means[0][0], means.at(-1)[0]), y = scale(Math.max(...values), Math.min(...values));
  const area = `0,110 ${means.map(([step, mean]) => `${x(step)},${y(mean)}`).join(" ")} 100,110`;
  return stretched("svg.sparkline", h("polygon.spread", { points: area }), trace(means, x, y));
}

function nearest(points, step) {
  return points.reduce((best, point) => (Math.abs(point[0] - step) < Math.abs(best[0] - step) ? point : best),
    points[0]);
}

// What a job's charts share: the steps in view, and the one pointed at by mouse or keys. Dragging, + and - zoom.
export class Cursor {
  step = null;
  dragFrom = null;
  range = [0, 1];

  constructor(draw, zoom) {
    Object.assign(this, { draw, zoom });
  }

  #point(step, dragFrom = this.dragFrom) {
    Object.assign(this, { step, dragFrom });
    this.draw();
  }

  #stepUnder(event) {
    const box = event.currentTarget.getBoundingClientRect(), [first, last] = this.range;

    return Math.round(first + (last - first) * Math.min(Math.max((event.clientX - box.left) / box.width, 0), 1));
  }

  #release() {
    const [from, to] = [this.dragFrom ?? this.step, this.step].sort((a, b) => a - b);

    this.#point(this.step, null);
    if (to - from > (this.range[1] - this.range[0]) / 100) this.zoom(from, to);
  }

  #press(event, points) {
    const at = this.step == null ? points.length - 1 : points.indexOf(nearest(points, this.step));
    const stride = event.shiftKey ? 10 : 1, reach = Math.ceil((this.range[1] - this.range[0]) / 4);
    const index = { ArrowLeft: at - stride, ArrowRight: at + stride, Home: 0, End: Infinity }[event.key];

    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key === "-" || event.key === "Escape") this.zoom(null, null);
    else if (!points.length) return;
    else if (event.key === "+") this.zoom(Math.max(points[at][0] - reach, 0), points[at][0] + reach);
    else if (index != null) this.#point(points[Math.min(Math.max(index, 0), points.length - 1)][0]);
    else return;
    event.preventDefault();
  }

  handlers(points) {
    return {
      onpointerdown: (event) => {
        event.currentTarget.setPointerCapture(event.pointerId);
        this.#point(this.#stepUnder(event), event.button ? null : this.#stepUnder(event));
      },
      onpointermove: (event) => this.#point(this.#stepUnder(event)),
      onpointerup: () => this.#release(),
      onpointerleave: () => this.#point(null, null),
      onblur: () => this.#point(null, null),
      onkeydown: (event) => this.#press(event, points),
    };
  }
}

// Lines are {name, class, points, last, last_step}; `resumes` are steps to mark.
export function chart({ title, lines, cursor, resumes, control, large, ...axis }) {
  const [first, last] = cursor.range, x = scale(first, last);
  const { marks, y } = valueAxis(lines.flatMap((line) => line.points), { ...axis, tickCount: large ? 8 : 5 });
  const inView = (step) => step >= first && step <= last;
  const upright = (selector, step, ...content) =>
    h(selector, { x1: `${x(step)}%`, x2: `${x(step)}%`, y1: 0, y2: "100%" }, content);
  const dot = (line, point, r) =>
    h("circle.dot", { class: line.class, cx: `${x(point[0])}%`, cy: `${y(point[1])}%`, r });
  const pointed = lines.map((line) => (cursor.step == null ? null : nearest(line.points, cursor.step)));
  const shown = pointed.find(Boolean)?.[0];

  return h("figure.card.chart", { key: title, class: large && "large" },
    h("figcaption", h("h3", title),
      lines.map((line, i) => h("span.reading", { class: line.class },
        lines.length > 1 && [h("i.swatch"), h("span.faint", line.name)], h("b", figure(pointed[i]?.[1] ?? line.last)),
        (large || pointed[i]) && h("span.faint", `at ${count(pointed[i]?.[0] ?? line.last_step)}`))),
      control),
    h("div.plot", {
      tabindex: 0, role: "img", ...cursor.handlers(lines[0].points),
      "aria-label": `${title} by step. The arrow keys read values, plus zooms in and minus zooms out.`,
    }, h("svg",
      marks.map((mark) => [
        h("line.grid", { x1: 0, x2: "100%", y1: `${y(mark)}%`, y2: `${y(mark)}%` }),
        h("text.value", { x: -8, y: `${y(mark)}%` }, figure(mark)),
      ]),
      ticks(first, last, large ? 7 : 4, 1).map((step) =>
        h("text.step", { x: `${x(step)}%`, y: "100%", dy: 16 }, figure(step, 8))),
      resumes.filter(inView).map((step) => [
        upright("line.resume", step), large && resumes.length < 4 &&
          h("text.note", { x: `${x(step)}%`, y: -5 }, "resumed"),
      ]),
      lines.map((line) => [
        h("g", { class: line.class }, stretched("svg", trace(line.points, x, y))),
        line.points.length <= (line.dotted ? MOST_DOTS : 1) && line.points.map((point) => dot(line, point, 3)),
      ]),
      cursor.dragFrom != null && h("rect.chosen", {
        x: `${x(Math.min(cursor.dragFrom, cursor.step))}%`, width: `${Math.abs(x(cursor.step) - x(cursor.dragFrom))}%`,
          height: "100%",
      }),
      shown != null &&
        [upright("line.cursor", shown), lines.map((line, i) => pointed[i] && dot(line, pointed[i], 4.5))])));
}
