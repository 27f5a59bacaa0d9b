// The flame graph's drawing and its cursor. The root is at the top, and only the rows in view are drawn.

/** @import { CallTree, Frame } from "./call_tree.js" */

import { Palette } from "./colours.js";
import { byId, copy, find, make, setScrollHeight, surface } from "./dom.js";
import { frameName } from "./names.js";
import { fitted } from "./shorten.js";

const ROW_HEIGHT = 18;
const LEAST_WIDTH = 0.6;
const LEAST_LABEL_WIDTH = 24;
const LEAST_CURSOR_WIDTH = 5;
const ROWS_ABOVE = 3;
const CALLERS_PART = 0.7;

/** @typedef {{ frame: Frame, left: number, width: number }} Box */
/**
 * @typedef {object} Look
 * @property {(frame: Frame) => string} label
 * @property {(frame: Frame, palette: Palette) => string} colour
 * @property {(frame: Frame) => string} figures
 * @property {(frame: Frame) => void} choose Called for a click or Enter.
 * @property {(frame: Frame) => void} moved Called when the cursor has.
 */

export class Flame {
  scroller = byId("flame");
  canvas = find("#flame canvas", HTMLCanvasElement);
  name = make("span", "");
  /** @type {Box[][]} By depth. */
  boxes = [];
  /** @type {Uint8Array | null} By name. */
  matches = null;
  /** @type {Frame | null} */
  described = null;

  /**
   * @param {CallTree} tree
   * @param {Look} look
   */
  constructor(tree, look) {
    this.tree = tree;
    this.zoomed = tree.root;
    this.cursor = tree.root;
    this.look = look;
    this.scroller.addEventListener("scroll", () => this.draw());
    this.scroller.addEventListener("keydown", (event) => this.press(event));
    this.canvas.addEventListener("pointermove", (event) => this.describe(this.frameAt(event)));
    this.canvas.addEventListener("pointerleave", () => this.describe(null));
    this.canvas.addEventListener("click", (event) => {
      // The first click of two has acted, and has put another frame under the pointer.
      const frame = event.detail > 1 ? null : this.frameAt(event);
      if (frame) this.look.choose(frame);
    });
    byId("copy").onclick = () => copy(this.name);
    new ResizeObserver(() => this.resize()).observe(this.scroller);
  }

  /**
   * @param {CallTree} tree
   * @param {Frame} zoomed
   */
  show(tree, zoomed) {
    [this.tree, this.zoomed, this.cursor] = [tree, zoomed, zoomed];
    this.layOut();
  }

  resize() {
    if (this.scroller.clientWidth === 0) return;
    this.layOut();
    this.moveTo(this.isLaidOut(this.cursor) ? this.cursor : this.zoomed);
  }

  layOut() {
    const width = this.scroller.clientWidth;
    const scale = width / this.zoomed.weight;
    this.boxes = [];
    for (let frame = this.zoomed.caller; frame; frame = frame.caller) {
      this.boxes[frame.depth] = [{ frame, left: 0, width }];
    }
    for (let row = [{ frame: this.zoomed, left: 0, width }]; row.length > 0; ) {
      this.boxes.push(row);
      row = row.flatMap(({ frame, left }) => {
        let right = left;
        return this.tree.callees(frame).flatMap((callee) => {
          const box = { frame: callee, left: right, width: callee.weight * scale };
          right += box.width;
          return box.width >= LEAST_WIDTH ? [box] : [];
        });
      });
    }
    setScrollHeight(this.scroller, this.boxes.length * ROW_HEIGHT);
  }

  /** @param {Frame} frame */
  isLaidOut(frame) {
    return this.boxes[frame.depth]?.some((it) => it.frame === frame) ?? false;
  }

  /** @param {Frame} frame */
  heaviestCallee(frame) {
    const boxes = this.boxes[frame.depth + 1]?.filter((it) => it.frame.caller === frame) ?? [];
    return boxes.sort((a, b) => b.width - a.width).at(0)?.frame;
  }

  /** Each frame's width in itself, or in callees that are too narrow to draw. */
  ownWidths() {
    const boxes = this.boxes.slice(this.zoomed.depth).flat();
    const own = new Map(boxes.map((it) => [it.frame, it.width]));
    for (const {
      frame: { caller },
      width,
    } of boxes) {
      if (caller && own.has(caller)) own.set(caller, (own.get(caller) ?? 0) - width);
    }
    return [...own];
  }

  hotLeaf(widths = this.ownWidths()) {
    return widths.reduce((a, b) => (b[1] > a[1] ? b : a))[0];
  }

  get rowsInView() {
    return Math.max(1, Math.floor(this.scroller.clientHeight / ROW_HEIGHT));
  }

  /** Scrolls to the rows that have the most heat. One hot leaf counts for more than many warm ones. */
  revealHeat() {
    const [widths, heat, rows] = [
      this.ownWidths(),
      new Float64Array(this.boxes.length),
      this.rowsInView,
    ];
    for (const [{ depth }, width] of widths) heat[depth] += Math.round(width) ** 2;
    // A leaf says little without its callers above it.
    const above = (/** @type {number} */ first) =>
      first === 0 ? 0 : first + Math.floor(rows * CALLERS_PART);
    const inView = heat.map((_, first) =>
      heat.subarray(above(first), first + rows).reduce((a, b) => a + b, 0),
    );
    const first = inView.indexOf(inView.reduce((a, b) => Math.max(a, b)));
    const shown = widths.filter(([{ depth }]) => above(first) <= depth && depth < first + rows);
    this.reveal(shown.length > 0 ? this.hotLeaf(shown) : this.zoomed, first);
  }

  /**
   * The cursor goes to the frame only if it would be out of view.
   * @param {Frame} frame
   * @param {number} first The row that is to be at the top.
   */
  reveal(frame, first = frame.depth - ROWS_ABOVE) {
    const top = Math.max(0, Math.min(first, this.boxes.length - this.rowsInView));
    this.scroller.scrollTop = top * ROW_HEIGHT;
    this.moveTo(this.cursor.depth < top ? frame : this.cursor);
  }

  draw() {
    const [{ context, height }, palette] = [surface(this.canvas), new Palette()];
    const top = this.scroller.scrollTop;
    const visible = this.boxes.slice(top / ROW_HEIGHT, (top + height) / ROW_HEIGHT + 1).flat();
    for (const { frame, left, width } of visible) {
      const y = frame.depth * ROW_HEIGHT - top;
      const isAbove = frame.depth < this.zoomed.depth;
      const isMatch = !isAbove && this.matches?.[frame.name] === 1;
      context.globalAlpha = isAbove || (this.matches && !isMatch) ? 0.45 : 1;
      context.fillStyle = isMatch ? palette.match : this.look.colour(frame, palette);
      context.fillRect(left, y, width > 3 ? width - 1 : width, ROW_HEIGHT - 1);
      if (width < LEAST_LABEL_WIDTH) continue;
      context.globalAlpha = 1;
      context.fillStyle = palette.text;
      const label = fitted(context, this.look.label(frame), width - 7);
      context.fillText(label, left + 3, y + ROW_HEIGHT / 2);
    }
    const cursor = visible.find((it) => it.frame === this.cursor);
    if (!cursor) return;
    const width = Math.max(cursor.width - 3, LEAST_CURSOR_WIDTH);
    const left = Math.min(cursor.left + 1, this.canvas.clientWidth - width - 1);
    Object.assign(context, { globalAlpha: 1, strokeStyle: palette.text, lineWidth: 1.5 });
    context.strokeRect(left, this.cursor.depth * ROW_HEIGHT - top + 1, width, ROW_HEIGHT - 3);
  }

  /** @param {Frame | null} pointed */
  describe(pointed) {
    const frame = pointed ?? this.cursor;
    if (pointed && pointed === this.described) return;
    this.described = pointed;
    this.name.textContent = frame.caller ? frameName(frame.name) : this.look.label(frame);
    byId("details").replaceChildren(`${this.look.figures(frame)}: `, this.name);
  }

  /** @param {MouseEvent} event */
  frameAt({ offsetX, offsetY }) {
    const row = this.boxes[Math.floor((offsetY + this.scroller.scrollTop) / ROW_HEIGHT)] ?? [];
    return row.find(({ left, width }) => left <= offsetX && offsetX < left + width)?.frame ?? null;
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    const row = this.boxes[this.cursor.depth] ?? [];
    const index = row.findIndex(({ frame }) => frame === this.cursor);
    /** @type {Record<string, () => Frame | null | undefined>} */
    const moves = {
      ArrowUp: () => this.cursor.caller,
      ArrowDown: () => this.heaviestCallee(this.cursor),
      ArrowLeft: () => row[index - 1]?.frame,
      ArrowRight: () => row[index + 1]?.frame,
      Home: () => this.zoomed,
      End: () => this.hotLeaf(),
    };
    if (event.altKey) return;
    if (event.key === "Enter") this.look.choose(this.cursor);
    else if (event.key === "c" && (event.ctrlKey || event.metaKey)) copy(this.name);
    else if (event.key in moves) this.moveTo(moves[event.key]() ?? this.cursor);
    else return;
    event.preventDefault();
  }

  /** @param {Frame} frame */
  moveTo(frame) {
    this.cursor = frame;
    const y = frame.depth * ROW_HEIGHT;
    const least = y + ROW_HEIGHT - this.scroller.clientHeight;
    this.scroller.scrollTop = Math.min(y, Math.max(this.scroller.scrollTop, least));
    this.refresh();
  }

  refresh() {
    this.describe(null);
    this.look.moved(this.cursor);
    this.draw();
  }
}
