// What both views are made of.
import { h } from "./dom.js";
import { findLink } from "./route.js";

const MOST_LABELS = 6;

// Spin's messages begin in lower case, and have commands between backticks.
export function prose(message) {
  const sentence = `${message[0].toUpperCase()}${message.slice(1)}${/[.?]$/.test(message) ? "" : "."}`;

  return sentence.split("`").map((part, i) => (i % 2 ? h("code", part) : part));
}

export const badge = (state) => h("span.badge", { class: state }, state);
export const empty = (message) => h("p.empty", prose(message));

export function section(id, title, aside, ...content) {
  return h("section", { id, key: id, "aria-label": title }, h("div.heading", h("h2", title), aside), content);
}

export function button(label, enabled, onclick, attributes = {}) {
  // One that is `disabled` would drop the focus.
  return h("button", { type: "button", "aria-disabled": !enabled, onclick: enabled ? onclick : null, ...attributes },
    label);
}

export function labels(pairs, most = MOST_LABELS) {
  const all = Object.entries(pairs).map(([key, value]) => `${key}=${value}`);

  return [
    all.slice(0, most).map((label) => h("a.label", { href: findLink(label.slice(0, 200)), title: label }, label)),
    all.length > most && h("span.label", `+${all.length - most}`),
  ];
}

export function stat(name, value, note) {
  return h("div.stat", { key: name }, h("dt", name), h("dd", value, note && h("small", " ", note)));
}

// Parts are {share, class, title}, laid end to end.
export function meter(label, parts) {
  let used = 0;

  return h("svg.meter", { role: "img", "aria-label": label }, parts.map((part) => {
    const share = Math.min(part.share || 0, 1 - used);

    used += share;
    return h("rect", { class: part.class, x: `${100 * (used - share)}%`, width: `${100 * share}%`, height: "100%" },
      part.title && h("title", part.title));
  }));
}

export function progress(job) {
  return meter(`step ${job.step} of ${job.max_steps}`, [{ share: job.step / job.max_steps, class: job.phase }]);
}
