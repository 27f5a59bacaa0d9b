// Some rows as a tree of frames. A frame's callees are sorted out only when they are to be seen.

/** @import { View } from "./data.d.ts" */
/** @import { Margins } from "./margin.js" */

import { data, frames, rowStarts, wakerStarts } from "./model.js";

/**
 * @typedef {object} Frame
 * @property {number} name -1 for the root.
 * @property {number} depth
 * @property {number} weight
 * @property {number[]} rows
 * @property {Frame | null} caller
 * @property {Frame[] | null} callees
 */

/** By name: its rank in the alphabet. */
const ranks = new Int32Array(data.names.length);
data.names
  .map(([text], name) => ({ text, name }))
  .sort((a, b) => Number(a.text > b.text) - Number(a.text < b.text))
  .forEach(({ name }, rank) => {
    ranks[name] = rank;
  });

export class Tree {
  /**
   * @param {number[]} rows
   * @param {Float64Array} weights
   * @param {View} view
   * @param {boolean} isInverted
   * @param {Margins} margins
   * @param {boolean} hasWholeSites Whether no row was left out for its stack.
   */
  constructor(rows, weights, view, isInverted, margins, hasWholeSites) {
    this.margins = margins;
    this.hasWholeSites = hasWholeSites;
    this.weights = weights;
    this.view = view;
    this.isInverted = isInverted;
    const weight = rows.reduce((sum, row) => sum + weights[row], 0);
    /** @type {Frame} */
    this.root = { name: -1, depth: 0, weight, rows, caller: null, callees: null };
  }

  /** @param {Frame} frame */
  marginOf(frame) {
    // The first frames name processes and threads, whose totals are known apart from their stacks.
    const isTotal = !frame.caller || (frame.depth === 1 && !this.isInverted);
    return this.margins.of(frame.rows, !(isTotal && this.hasWholeSites));
  }

  /** @param {number} row */
  endOf(row) {
    return this.view === "wakers" || this.view === "causes" ? rowStarts[row + 1] : wakerStarts[row];
  }

  /** @param {Frame} caller */
  callees(caller) {
    if (caller.callees) return caller.callees;
    /** @type {Map<number, Frame>} */
    const found = new Map();
    for (const row of caller.rows) {
      const start = rowStarts[row];
      const end = this.endOf(row);
      if (start + caller.depth >= end) continue;
      const name = frames[this.isInverted ? end - 1 - caller.depth : start + caller.depth];
      let callee = found.get(name);
      if (!callee) {
        callee = { name, depth: caller.depth + 1, weight: 0, rows: [], caller, callees: null };
        found.set(name, callee);
      }
      callee.weight += this.weights[row];
      callee.rows.push(row);
    }
    caller.callees = [...found.values()].sort((a, b) => ranks[a.name] - ranks[b.name]);
    return caller.callees;
  }

  /** @param {Frame} caller */
  heaviestCallee(caller) {
    const callees = this.callees(caller);
    return callees.length > 0 ? callees.reduce((a, b) => (b.weight > a.weight ? b : a)) : null;
  }

  /**
   * As far along some names as this tree goes.
   * @param {number[]} path
   */
  follow(path) {
    let frame = this.root;
    for (const name of path) {
      const callee = this.callees(frame).find((it) => it.name === name);
      if (!callee) break;
      frame = callee;
    }
    return frame;
  }

  /**
   * @param {number} row
   * @param {Uint8Array} matches By name.
   */
  rowMatches(row, matches) {
    for (let at = rowStarts[row], end = this.endOf(row); at < end; at++) {
      if (matches[frames[at]]) return true;
    }
    return false;
  }
}

/** @param {Frame} frame */
export function pathOf(frame) {
  const path = [];
  for (let at = frame; at.caller; at = at.caller) path.push(at.name);
  return path.reverse();
}
