// The flame graph, with its root at the top. Only the visible rows are drawn.

/** @import { Frame, Tree } from "./tree.js" */

import { Palette } from "./colours.js";
import { find, surface } from "./dom.js";
import { withMargin } from "./margin.js";
import { amount, data, frameText, share, WAIT_VIEWS } from "./model.js";

const ROW_HEIGHT = 18;
const LEAST_WIDTH = 0.6;
const LEAST_LABEL_WIDTH = 24;
const PART_OF_WINDOW = 0.55;
const ROWS_ABOVE_ZOOM = 3;

/** @typedef {{ frame: Frame, left: number, width: number }} Box */

export class Flame {
  scroller = find("#flame", HTMLElement);
  canvas = find("#flame canvas", HTMLCanvasElement);
  details = find("#details", HTMLElement);
  palette = new Palette();
  /** @type {Box[][]} By depth. */
  boxes = [];
  /** @type {Uint8Array | null} By name. */
  matches = null;

  /**
   * @param {Tree} tree
   * @param {(frame: Frame) => void} choose Called for a click or Enter.
   */
  constructor(tree, choose) {
    this.tree = tree;
    this.zoomed = tree.root;
    this.cursor = tree.root;
    this.choose = choose;
    this.scroller.addEventListener("scroll", () => this.draw());
    this.scroller.addEventListener("keydown", (event) => this.press(event));
    this.canvas.addEventListener("pointermove", (event) => this.describe(this.frameAt(event)));
    this.canvas.addEventListener("pointerleave", () => this.describe(null));
    this.canvas.addEventListener("click", (event) => {
      const frame = this.frameAt(event);
      if (frame) choose(frame);
    });
    for (const change of ["focus", "blur"])
      this.scroller.addEventListener(change, () => this.draw());
    addEventListener("resize", () => this.layOut());
  }

  /**
   * @param {Tree} tree
   * @param {Frame} zoomed
   */
  show(tree, zoomed) {
    [this.tree, this.zoomed, this.cursor] = [tree, zoomed, zoomed];
    this.layOut();
    this.reveal(zoomed);
  }

  /** @param {Frame} frame */
  reveal(frame) {
    this.cursor = frame;
    this.scroller.scrollTop = (frame.depth - ROWS_ABOVE_ZOOM) * ROW_HEIGHT;
    this.describe(null);
    this.draw();
  }

  layOut() {
    const width = this.canvas.clientWidth;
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
    const whole = this.boxes.length * ROW_HEIGHT;
    const visible = Math.min(whole, Math.floor(PART_OF_WINDOW * innerHeight));
    this.canvas.style.height = this.scroller.style.height = `${visible}px`;
    // The canvas sticks to the top, and this is what there is to scroll through.
    this.scroller.style.setProperty("--rest", `${whole - visible}px`);
    this.draw();
  }

  draw() {
    const { context, height } = surface(this.canvas);
    const top = this.scroller.scrollTop;
    const visible = this.boxes.slice(top / ROW_HEIGHT, (top + height) / ROW_HEIGHT + 1);
    for (const { frame, left, width } of visible.flat()) {
      const y = frame.depth * ROW_HEIGHT - top;
      const isMatch = this.matches?.[frame.name] === 1;
      context.globalAlpha = !isMatch && (this.matches || frame.depth < this.zoomed.depth) ? 0.5 : 1;
      context.fillStyle = isMatch ? this.palette.match : this.palette.of(frame.name);
      context.fillRect(left, y, width > 3 ? width - 1 : width, ROW_HEIGHT - 1);
      context.globalAlpha = 1;
      context.fillStyle = context.strokeStyle = this.palette.text;
      if (width >= LEAST_LABEL_WIDTH) {
        context.fillText(
          fitted(context, this.label(frame), width - 7),
          left + 3,
          y + ROW_HEIGHT / 2,
        );
      }
      if (frame === this.cursor && this.scroller.matches(":focus-visible")) {
        context.lineWidth = 2;
        context.strokeRect(left + 1, y + 1, Math.max(width - 3, 1), ROW_HEIGHT - 3);
      }
    }
  }

  /** @param {Frame} frame */
  label(frame) {
    if (!frame.caller) return frame.weight > 0 ? "all" : "Nothing of this kind is selected.";
    const [text, kind] = data.names[frame.name];
    if (kind !== "label" || text !== "--") return text;
    if (this.tree.view === "causes") return this.tree.isInverted ? "held up" : "waited for";
    return this.tree.isInverted ? "woke" : "woken by";
  }

  /** @param {Frame | null} pointed */
  describe(pointed) {
    const frame = pointed ?? this.cursor;
    const name = frame.caller ? frameText(frame.name) : "all";
    const { view } = this.tree;
    const weight = WAIT_VIEWS.includes(view)
      ? withMargin(frame.weight, this.tree.marginOf(frame))
      : amount(frame.weight, view);
    this.details.textContent = `${weight}, ${share(frame.weight, this.tree.root.weight)}: ${name}`;
    this.canvas.title = pointed ? this.details.textContent : "";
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
      ArrowDown: () => this.tree.heaviestCallee(this.cursor),
      ArrowLeft: () => row[index - 1]?.frame,
      ArrowRight: () => row[index + 1]?.frame,
    };
    if (event.key === "Enter") this.choose(this.cursor);
    else if (event.key === "Escape") this.choose(this.tree.root);
    else if (event.key in moves) this.moveTo(moves[event.key]() ?? this.cursor);
    else return;
    event.preventDefault();
  }

  /** @param {Frame} frame */
  moveTo(frame) {
    this.cursor = frame;
    const y = frame.depth * ROW_HEIGHT;
    const least = y + ROW_HEIGHT - this.canvas.clientHeight;
    this.scroller.scrollTop = Math.min(y, Math.max(this.scroller.scrollTop, least));
    this.describe(null);
    this.draw();
  }
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {string} text
 * @param {number} room
 */
function fitted(context, text, room) {
  let kept = text.slice(0, room / 3);
  if (kept === text && context.measureText(text).width <= room) return text;
  for (let width = context.measureText(`${kept}…`).width; kept && width > room; ) {
    kept = kept.slice(0, Math.min(kept.length - 1, (kept.length * room) / width));
    width = context.measureText(`${kept}…`).width;
  }
  return `${kept}…`;
}
