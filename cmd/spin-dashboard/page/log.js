// A window on one rank's log. It follows the end until the reader scrolls up, and fetches more at either edge.
import { address, ask } from "./api.js";
import { h } from "./dom.js";
import { bytes, legible } from "./format.js";
import { button, section } from "./parts.js";
import { adjust } from "./route.js";

const MOST_BYTES = 128 << 10;
const MOST_PIECES = 500;
const MOST_ATTEMPTS_OFFERED = 200;
const EDGE_PX = 8;

const isAtBottom = (box) => box.scrollHeight - box.clientHeight - box.scrollTop < EDGE_PX;

function choice(title, key, first, last, chosen, onchange) {
  const numbers = [...new Set([...Array.from({ length: last - first + 1 }, (_, i) => first + i), chosen])];

  return numbers.length > 1 &&
    h("label", { key }, title, h("select", { name: key, onchange: (event) => onchange(Number(event.target.value)) },
    numbers.map((number) => h("option", { selected: number === chosen }, number))));
}

export class Log {
  #pieces = []; // {from, to, text}, without gaps
  #unfinished = "";
  #size = 0;
  #ranks = 0;
  #following = true;
  #pinnedAt = 0; // where following last scrolled to
  #work = Promise.resolve();
  #anchor; // a piece that must stay where it is on the screen

  // `which` is {id, attempt, rank}.
  constructor(which, draw) {
    Object.assign(this, { which, draw });
  }

  get #box() {
    return document.getElementById("lines");
  }

  get #start() {
    return this.#pieces[0]?.from ?? 0;
  }

  get #end() {
    return this.#pieces.at(-1)?.to ?? 0;
  }

  // `where` is "start", "earlier", "later" or "end".
  async #load(where) {
    const range = { start: { from: 0 }, earlier: { before: this.#start }, later: { from: this.#end }, end: {} }[where];
    const { from, to, text, unfinished, size, ranks } = await ask("log", { ...this.which, ...range });
    // A progress bar that the piece cuts through has a later state in the next.
    const lastLine = text.lastIndexOf("\n") + 1;
    const piece = { from, to, text: legible(text.includes("\r", lastLine) ? text.slice(0, lastLine) : text) };
    const kept = this.#box?.querySelector(where === "earlier" ? "span" : "span:last-of-type");

    this.#anchor = kept && !this.#following && { element: kept, top: kept.offsetTop - this.#box.scrollTop };
    if (where === "start" || where === "end") this.#pieces = [piece];
    else if (to > from) this.#pieces = where === "earlier" ? [piece, ...this.#pieces] : [...this.#pieces, piece];
    if (where !== "earlier") this.#unfinished = unfinished == null ? null : legible(unfinished);
    while (this.#end - this.#start > MOST_BYTES || this.#pieces.length > MOST_PIECES) {
      this.#pieces.splice(where === "earlier" ? -1 : 0, 1);
      if (where === "earlier") this.#unfinished = null;
    }
    this.#size = size;
    this.#ranks = ranks;
  }

  #inTurn(task) {
    const done = this.#work.then(task);

    this.#work = done.catch(() => {});
    return done;
  }

  // For what the reader asks. If it fails, the next update says why.
  #act(task) {
    this.#inTurn(task).then(this.draw, () => {});
  }

  async #catchUp() {
    if (!this.#following) return;
    if (this.#pieces.length) await this.#load("later");
    if (!this.#pieces.length || this.#size - this.#end > MOST_BYTES) await this.#load("end");
    for (let more = 4; more > 0 && this.#unfinished == null; more--) await this.#load("later");
  }

  update() {
    return this.#inTurn(() => this.#catchUp());
  }

  #noticeScrollUp(box) {
    if (box.scrollTop < this.#pinnedAt && !isAtBottom(box)) this.#following = false;
  }

  #scrolled(box) {
    this.#noticeScrollUp(box);
    if (this.#following) return;
    this.#act(async () => {
      if (box.scrollTop < EDGE_PX && this.#start > 0) await this.#extend("earlier");
      else if (isAtBottom(box)) await this.#extend("later");
    });
  }

  async #extend(where) {
    this.#following = false;
    await this.#load(where);
    this.#following = where === "later" && this.#unfinished != null;
  }

  async #jump(where) {
    await this.#load(where);
    this.#following = where === "end";
    this.#pinnedAt = 0;
    this.#anchor = { top: 0 };
  }

  drawn() {
    const box = this.#box, anchor = this.#anchor;

    this.#anchor = null;
    if (!box) return;
    // The scroll event may still be on its way.
    this.#noticeScrollUp(box);
    // With nothing to scroll, there would be no way back to the end.
    this.#following ||= box.scrollHeight === box.clientHeight && this.#unfinished != null;
    if (this.#following) box.scrollTop = box.scrollHeight;
    else if (anchor) box.scrollTop = (anchor.element?.offsetTop ?? 0) - anchor.top;
    this.#pinnedAt = this.#following ? box.scrollTop : 0;
  }

  render(job) {
    const { attempt, rank } = this.which;
    const ranks = Math.max(this.#ranks, 1, attempt === job.attempt ? job.ranks.length : 0);
    const more = (where, size) => size > 0 &&
      button(`${bytes(size)} ${where}`, true, () => this.#act(() => this.#extend(where)), { key: where });
    const tools = h("div.tools",
      h("span.faint", this.#size > 0 && bytes(this.#size)),
      choice("Attempt", "attempt", Math.max(job.attempt - MOST_ATTEMPTS_OFFERED + 1, 1), job.attempt, attempt,
        (number) =>
        adjust({ attempt: number === job.attempt ? null : number })),
      choice("Rank", "rank", 0, ranks - 1, rank, (number) => adjust({ rank: number })),
      this.#size > 0 && [
        button("Start", true, () => this.#act(() => this.#jump("start"))),
        button("Follow", true, () => this.#act(() => this.#jump("end")), { "aria-pressed": this.#following }),
        h("a.button", { href: address("whole-log", this.which),
          download: `${job.name}-attempt-${attempt}-rank-${rank}.log` }, "Download"),
      ]);

    return section("log", "Log", tools,
      h("pre.card", { id: "lines", key: `${attempt} ${rank}`, tabindex: 0, "aria-label": `What rank ${rank} printed`,
        onscroll: (event) => this.#scrolled(event.target) },
        more("earlier", this.#start),
        this.#pieces.map((piece) => h("span", { key: piece.from }, piece.text)),
        this.#unfinished ?? more("later", this.#size - this.#end),
        this.#size === 0 && h("i.faint", `Rank ${rank} has printed nothing${attempt === job.attempt && job.phase.endsWith("ing") ? " yet" : ""}.`)));
  }
}
