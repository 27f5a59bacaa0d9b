// The flame graph's zoom, inversion and search.
//
// `zoom` is the frames from the root, and `leaves` those from the other end. The graph is zoomed to the one
// that starts at its top, and has only the stacks that fit the other, so inverting it keeps both. `waiter`
// is `leaves` for a stack without its waker.

/** @import { Frame, Stacks } from "./call_tree.js" */
/** @import { Palette } from "./colours.js" */
/** @import { Search } from "./search.js" */

import { go, numbers, state } from "./address.js";
import { CallTree, pathOf } from "./call_tree.js";
import { memoized } from "./data.js";
import { byId } from "./dom.js";
import { Flame } from "./flame.js";
import { share } from "./format.js";
import { nameCount, plainName } from "./names.js";

/**
 * @typedef {object} Subject What a graph is of.
 * @property {Stacks} stacks
 * @property {string} view A zoom puts it into the address, as its frames may be in no other.
 * @property {(frame: Frame) => string} figures
 * @property {(frame: Frame) => string} label
 * @property {(frame: Frame, palette: Palette) => string} colour
 * @property {(frame: Frame) => boolean} [intercept] Acts on a chosen frame in place of a zoom.
 * @property {(frame: Frame) => void} [moved]
 * @property {number} [landmark] The name to scroll to, in place of the hot leaf.
 */

/** @type {(field: string) => number[]} */
const pathIn = (field) =>
  numbers(field).filter((it) => Number.isInteger(it) && it >= 0 && it < nameCount);

/**
 * @param {Stacks} stacks
 * @param {boolean} isInverted
 * @param {string} other The zoom from the end that is not at the top.
 * @param {string} waiter
 */
function treeOf(stacks, isInverted, other, waiter) {
  const [{ names, starts, ownEnds }, far, own] = [stacks, pathIn(other), pathIn(waiter)];
  /** @type {(stack: number, path: number[], first: number, step: number) => boolean} */
  const fits = (stack, path, first, step) =>
    path.length <= starts[stack + 1] - starts[stack] &&
    path.every((name, nth) => names[first + step * nth] === name);
  let kept = new Int32Array(ownEnds.length).map((_, stack) => stack);
  if (far.length > 0) {
    kept = kept.filter((it) =>
      isInverted ? fits(it, far, starts[it], 1) : fits(it, far, starts[it + 1] - 1, -1),
    );
  }
  if (own.length > 0) kept = kept.filter((it) => fits(it, own, ownEnds[it] - 1, -1));
  return new CallTree(stacks, kept, isInverted);
}

/** @returns {["zoom" | "leaves", "zoom" | "leaves"]} The one from the top, and the other. */
function zoomFields() {
  return state.invert ? ["leaves", "zoom"] : ["zoom", "leaves"];
}

/**
 * @param {number[]} path
 * @param {string} view
 */
function zoomTo(path, view) {
  go({ view, [zoomFields()[0]]: path.join(".") });
}

export class Graph {
  treeOf = memoized(treeOf);
  follow = memoized((/** @type {CallTree} */ tree, /** @type {string} */ path) =>
    tree.follow(pathIn(path)),
  );
  /** @type {Flame | null} */
  flame = null;
  /** @type {Search | null} */
  search = null;
  /** @type {Subject | null} */
  subject = null;

  constructor() {
    byId("invert").onclick = () => go({ invert: state.invert ? "" : "1" });
  }

  /**
   * @param {Subject} subject
   * @param {Search | null} search
   */
  show(subject, search) {
    const [near, far] = zoomFields();
    const tree = this.treeOf(subject.stacks, state.invert !== "", state[far], state.waiter);
    const [zoomed, look] = [this.follow(tree, state[near]), this.lookOf(subject)];
    const isNew = tree !== this.flame?.tree;
    this.flame ??= new Flame(tree, look);
    const { flame } = this;
    Object.assign(flame, { look, matches: search?.names ?? null });
    [this.subject, this.search] = [subject, search];
    const hasMoved = isNew || zoomed !== flame.zoomed;
    // One that is zoomed to by a click is to stay under the pointer.
    const isFar = isNew || (hasMoved && zoomed === tree.root && flame.zoomed.depth > 1);
    if (hasMoved) flame.show(tree, zoomed);
    if (isFar && !state.invert) this.revealHeat(flame, subject.landmark);
    else if (isFar) flame.reveal(zoomed);
    else if (hasMoved) flame.moveTo(zoomed);
    else flame.refresh();
    byId("invert").ariaPressed = String(state.invert !== "");
    byId("total").textContent = subject.figures(zoomed);
    let matched = 0;
    if (search)
      tree.forEachMatch(zoomed, search.names, (stack) => {
        matched += subject.stacks.weights[stack];
      });
    const how = search?.isPattern ? " the pattern" : "";
    byId("matched").textContent = search ? `${share(matched, zoomed.weight)} match${how}` : "";
  }

  /** @param {Subject} subject */
  lookOf({ view, figures, label, colour, intercept, moved = () => {} }) {
    const ends = [state[zoomFields()[1]], state.waiter].flatMap((it) => pathIn(it).slice(-1));
    const all = ["all", ...ends.map((name) => `through ${plainName(name)}`)].join(" ");
    return {
      figures,
      colour,
      moved,
      label: (/** @type {Frame} */ frame) => (frame.caller ? label(frame) : all),
      choose: (/** @type {Frame} */ frame) => intercept?.(frame) || zoomTo(pathOf(frame), view),
    };
  }

  /**
   * @param {Flame} flame
   * @param {number} [landmark]
   */
  revealHeat(flame, landmark) {
    /** @type {Frame | null} */
    let found = landmark === undefined ? null : flame.hotLeaf();
    while (found && found.name !== landmark) found = found.caller;
    if (found) flame.reveal(found);
    else flame.revealHeat();
  }

  /** Whether there is nothing in it. */
  isEmpty() {
    return this.flame?.zoomed.weight === 0;
  }

  /** The name of the frame that it is zoomed to. */
  zoomedName() {
    const last = [...zoomFields().map((it) => state[it]), state.waiter].flatMap((it) =>
      pathIn(it).slice(-1),
    );
    return last.length > 0 ? plainName(last[0]) : null;
  }

  goUp() {
    const field = [...zoomFields(), /** @type {const} */ ("waiter")].find((it) => state[it]);
    if (field) go({ [field]: numbers(state[field]).slice(0, -1).join(".") });
  }

  /**
   * The widest comes first. If none is wide enough to draw, it zooms to the heaviest.
   * @param {number} step 1, or -1 for the one before.
   */
  goToMatch(step) {
    const { flame, search, subject } = this;
    if (!flame || !search || !subject) return;
    const boxes = flame.boxes.slice(flame.zoomed.depth).flat();
    const found = boxes
      .filter((it) => search.names[it.frame.name])
      .sort((a, b) => b.width - a.width);
    const at = found.findIndex((it) => it.frame === flame.cursor);
    if (found.length > 0)
      return flame.moveTo(found[at < 0 ? 0 : (at + step + found.length) % found.length].frame);
    const { weights } = flame.tree.all;
    let heaviest = [-1, 0];
    flame.tree.forEachMatch(flame.zoomed, search.names, (stack, depth) => {
      if (heaviest[0] < 0 || weights[stack] > weights[heaviest[0]]) heaviest = [stack, depth];
    });
    if (heaviest[0] >= 0) zoomTo(flame.tree.pathOfStack(heaviest[0], heaviest[1]), subject.view);
  }
}
