// Stacks as a tree of frames. A frame's callees are sorted out only when they are to be seen.

import { nameCount, plainName } from "./names.js";

/**
 * @typedef {object} Stacks
 * @property {Int32Array} names All stacks' frames, each root first.
 * @property {Int32Array} starts By stack, and the last one's end.
 * @property {Int32Array} ownEnds By stack: where its waker or its cause begins.
 * @property {ArrayLike<number>} weights
 */
/**
 * @typedef {object} Frame
 * @property {number} name -1 for the root.
 * @property {number} depth
 * @property {number} weight
 * @property {Int32Array} stacks Those that pass through it.
 * @property {Frame | null} caller
 * @property {Frame[] | null} callees
 */

/** By name plus one: a count, and then a place. All are 0 between uses. */
const places = new Int32Array(nameCount + 1);

export class CallTree {
  /**
   * @param {Stacks} all
   * @param {Int32Array} stacks The numbers of some. They are reordered.
   * @param {boolean} isInverted
   */
  constructor(all, stacks, isInverted) {
    this.all = all;
    this.isInverted = isInverted;
    this.root = this.frame(-1, stacks, null);
    this.keys = new Int32Array(stacks.length);
    this.spare = new Int32Array(stacks.length);
  }

  /**
   * @param {number} name
   * @param {Int32Array} stacks
   * @param {Frame | null} caller
   * @returns {Frame}
   */
  frame(name, stacks, caller) {
    let weight = 0;
    if (stacks === caller?.stacks) weight = caller.weight;
    else for (let at = 0; at < stacks.length; at++) weight += this.all.weights[stacks[at]];
    return { name, depth: caller ? caller.depth + 1 : 0, weight, stacks, caller, callees: null };
  }

  /** @param {Frame} caller */
  callees(caller) {
    caller.callees ??= this.sortOut(caller);
    return caller.callees;
  }

  /**
   * A counting sort by the next frame's name.
   * @param {Frame} caller
   */
  sortOut(caller) {
    const [{ stacks, depth }, { names, starts }, { keys, spare }] = [caller, this.all, this];
    const found = [];
    for (let at = 0; at < stacks.length; at++) {
      const start = starts[stacks[at]];
      const end = starts[stacks[at] + 1];
      const next = this.isInverted ? end - 1 - depth : start + depth;
      keys[at] = start + depth < end ? names[next] + 1 : 0;
      if (places[keys[at]]++ === 0) found.push(keys[at]);
    }
    if (found.length === 1) {
      places[found[0]] = 0;
      return found[0] === 0 ? [] : [this.frame(found[0] - 1, stacks, caller)];
    }
    const textOf = (/** @type {number} */ key) => (key === 0 ? "" : plainName(key - 1));
    found.sort((a, b) => Number(textOf(a) > textOf(b)) - Number(textOf(a) < textOf(b)) || a - b);
    let place = 0;
    for (const key of found) [places[key], place] = [place, place + places[key]];
    for (let at = 0; at < stacks.length; at++) spare[places[keys[at]]++] = stacks[at];
    stacks.set(spare.subarray(0, stacks.length));
    let start = 0;
    return found.flatMap((key) => {
      const own = stacks.subarray(start, places[key]);
      [start, places[key]] = [places[key], 0];
      return key === 0 ? [] : [this.frame(key - 1, own, caller)];
    });
  }

  /**
   * Where the tree lacks some of the names, their frames weigh nothing.
   * @param {number[]} path
   */
  follow(path) {
    return path.reduce(
      (frame, name) =>
        this.callees(frame).find((it) => it.name === name) ??
        this.frame(name, new Int32Array(), frame),
      this.root,
    );
  }

  /**
   * The stacks that have one of the names at a frame or beyond it, each with the depth of the first.
   * @param {Frame} frame
   * @param {Uint8Array} isMatch By name.
   * @param {(stack: number, depth: number) => void} take
   */
  forEachMatch(frame, isMatch, take) {
    const { names, starts } = this.all;
    for (const stack of frame.stacks) {
      const start = starts[stack];
      const end = starts[stack + 1];
      for (let nth = Math.max(frame.depth - 1, 0); nth < end - start; nth++) {
        if (isMatch[names[this.isInverted ? end - 1 - nth : start + nth]] === 0) continue;
        take(stack, nth + 1);
        break;
      }
    }
  }

  /**
   * @param {number} stack
   * @param {number} depth
   */
  pathOfStack(stack, depth) {
    const all = [...this.all.names.subarray(this.all.starts[stack], this.all.starts[stack + 1])];
    return (this.isInverted ? all.reverse() : all).slice(0, depth);
  }
}

/** @param {Frame} frame */
export function pathOf(frame) {
  const path = [];
  for (let at = frame; at.caller; at = at.caller) path.push(at.name);
  return path.reverse();
}
