// A view of the selection as stacks of names, each with its weight. It follows `src/model/events.rs`.

/** @import { Source, View } from "../data.d.ts" */
/** @import { Stacks } from "../page/call_tree.js" */
/** @import { Selection } from "./selection.js" */

import { isKernel, isLabel } from "../page/names.js";
import { lastStep, splitByCause } from "./causes.js";
import { callersOf, depthOf, firstFrames, frameNames, leafOf } from "./frames.js";
import { offsets } from "./groups.js";
import { Sums, sampleWeightOf } from "./margin.js";
import { contexts, kindOf, report, sourceNamed, waits } from "./recording.js";

export const WAIT_VIEWS = ["off-cpu", "wall", "wakers", "causes", "tasks"];
const NONE = -1;

const { chains, endings, paths, roots, separator, steps, wakers } = report;
const chainDepths = chains.steps.map((all, chain) => {
  const ending = chains.ending[chain];
  const ofStep = (/** @type {number} */ step) =>
    2 + depthOf[steps.stack[step]] + Number(steps.label[step] !== null);
  return all.reduce(
    (depth, step) => depth + ofStep(step),
    ending === null ? 0 : 1 + endings.names[ending].length,
  );
});

export class ViewStacks {
  sums = new Sums(0);
  /** @type {number[]} */
  paths = [];
  /** @type {number[]} `NONE` for one that is no wait. */
  contexts = [];
  /** @type {number[]} Each one's waker or chain, or `NONE`. */
  tails = [];

  /**
   * @param {Selection} selection
   * @param {View} view
   * @param {boolean} showsIdle
   */
  constructor(selection, view, showsIdle) {
    this.selection = selection;
    this.view = view;
    this.isOfWakers = view.name === "wakers";
    this.hasWholeSites = showsIdle && !selection.picksStacks && !report.splitsSites;
    for (const source of report.sources.filter((it) => it.views.includes(view.name))) {
      // One function's calls count whole. Together, each leaves out the timed calls inside it.
      const isNested = source.name === "calls" && selection.filter.members?.source !== source;
      this.addEvents(source, isNested ? report.calls.own : source.events.weight);
    }
    if (view.name === "unfreed") this.addEvents(sourceNamed("allocations"), selection.fates().left);
    if (this.isOfWakers) this.addWakers(showsIdle);
    else if (WAIT_VIEWS.includes(view.name)) this.addWaits(showsIdle);
    this.weights = Float64Array.from(this.sums.ns);
    this.total = this.weights.reduce((a, b) => a + b, 0);
    this.starts = offsets(
      this.paths.map((path, nth) => depthOfPath(path) + this.depthOfTail(this.tails[nth])),
    );
    this.ownEnds = Int32Array.from(this.paths, (path, nth) => this.starts[nth] + depthOfPath(path));
    this.names = new Int32Array(this.starts[this.paths.length]);
    for (let nth = 0; nth < this.paths.length; nth++) this.write(nth);
  }

  /**
   * @param {number} path
   * @param {number} context
   * @param {number} tail
   * @param {Sums} [byContext] Where its weight starts from.
   */
  add(path, context, tail, byContext) {
    this.paths.push(path);
    this.contexts.push(context);
    this.tails.push(tail);
    return this.sums.push(byContext, context);
  }

  /**
   * @param {Source} source
   * @param {number[]} weights
   */
  addEvents(source, weights) {
    const [parts, { path, sampleWeight, scale }] = [this.selection.parts(source), source.events];
    const byPath = new Int32Array(parts.length > 0 ? paths.stack.length : 0).fill(NONE);
    for (let event = 0; event < parts.length; event++) {
      const ns = parts[event] * weights[event];
      if (ns === 0) continue;
      if (byPath[path[event]] === NONE) byPath[path[event]] = this.add(path[event], NONE, NONE);
      this.sums.add(
        byPath[path[event]],
        ns,
        sampleWeight[event] + (scale[event] - 1) * weights[event],
        0,
      );
    }
  }

  /** @param {boolean} showsIdle */
  addWakers(showsIdle) {
    contexts.waker.forEach((waker, context) => {
      const isShown = contexts.isWoken[context] && (showsIdle || !contexts.isIdle[context]);
      if (isShown && this.selection.keeps(context, wakers.stack[waker])) {
        this.add(contexts.path[context], context, waker, this.selection.sums);
      }
    });
  }

  /** @param {boolean} showsIdle */
  addWaits(showsIdle) {
    const { selection } = this;
    const isFollowed = new Uint8Array(contexts.path.length);
    for (const context of selection.shownContexts(showsIdle)) {
      const isInView = contexts.isOfTasks[context]
        ? this.view.name === "tasks" || (this.view.name === "causes" && contexts.isRequest[context])
        : this.view.name !== "tasks";
      if (!isInView) continue;
      if (this.view.name === "causes" && !kindOf(context).wantsCpu) isFollowed[context] = 1;
      else this.add(contexts.path[context], context, NONE, selection.sums);
    }
    if (this.view.name !== "causes") return;
    const followed = [];
    for (let wait = 0; wait < waits.context.length; wait++) {
      if (selection.waitWeights[wait] > 0 && isFollowed[waits.context[wait]]) followed.push(wait);
    }
    /** @type {Map<number, number>[]} By context, and then by what its chains are like. */
    const known = [];
    splitByCause(
      followed,
      (wait) => selection.waitWeights[wait],
      selection.range,
      (wait, chain, ns, sampleWeight) => {
        const context = waits.context[wait];
        known[context] ??= new Map();
        let nth = known[context].get(chains.alike[chain]);
        if (nth === undefined) {
          nth = this.add(contexts.path[context], context, chain);
          known[context].set(chains.alike[chain], nth);
        }
        this.sums.add(nth, ns, Math.max(sampleWeight, sampleWeightOf(wait)), waits.borrowed[wait]);
      },
    );
  }

  /** @param {number} tail */
  depthOfTail(tail) {
    if (tail === NONE) return 0;
    return this.isOfWakers ? 2 + depthOf[wakers.stack[tail]] : chainDepths[tail];
  }

  /** @param {number} nth */
  write(nth) {
    const [{ names }, path, tail] = [this, this.paths[nth], this.tails[nth]];
    let at = this.starts[nth];
    for (const name of roots.names[paths.root[path]]) names[at++] = name;
    at = writeStack(names, at, paths.stack[path], paths.label[path]);
    if (tail === NONE) return;
    if (this.isOfWakers) {
      names[at] = separator;
      names[at + 1] = wakers.name[tail];
      names.subarray(at + 1, writeStack(names, at + 2, wakers.stack[tail], null)).reverse();
      return;
    }
    for (const step of chains.steps[tail]) {
      names[at] = separator;
      names[at + 1] = steps.root[step];
      at = writeStack(names, at + 2, steps.stack[step], steps.label[step]);
    }
    const ending = chains.ending[tail];
    if (ending !== null) names.set([separator, ...endings.names[ending]], at);
  }

  /**
   * The threads' stacks whose lines one counts for, and whether the last of them was on the CPU.
   * @param {number} nth
   * @returns {[number[], boolean]}
   */
  threadStacks(nth) {
    const [path, tail] = [this.paths[nth], this.tails[nth]];
    if (tail === NONE) return [[paths.stack[path]], paths.label[path] === null];
    if (this.isOfWakers) return [[wakers.stack[tail]], false];
    const chain = chains.steps[tail].map((step) => steps.stack[step]);
    return [[paths.stack[path], ...chain], steps.kind[lastStep(tail) ?? NONE] === null];
  }

  /**
   * @param {Iterable<number>} some
   * @param {boolean} isTotal Whether they are all of some threads', whose time is known apart from their stacks.
   */
  margin(some, isTotal) {
    const siteOf = (/** @type {number} */ nth) =>
      (isTotal && this.hasWholeSites) || this.contexts[nth] === NONE
        ? null
        : contexts.site[this.contexts[nth]];
    return this.sums.margin(some, siteOf, this.selection.sites);
  }
}

/** @param {number} path */
function depthOfPath(path) {
  return (
    roots.names[paths.root[path]].length +
    depthOf[paths.stack[path]] +
    Number(paths.label[path] !== null)
  );
}

/**
 * Root first. Gives where it ends.
 * @param {Int32Array} names
 * @param {number} start
 * @param {number} stack
 * @param {number | null} label
 */
function writeStack(names, start, stack, label) {
  const end = start + depthOf[stack];
  for (let node = stack, at = end; node > 0; node = callersOf[node]) {
    const first = firstFrames[leafOf[node]];
    for (let frame = firstFrames[leafOf[node] + 1] - 1; frame >= first; frame--)
      names[--at] = frameNames[frame];
  }
  if (label === null) return end;
  names[end] = label;
  return end + 1;
}

/**
 * Without the kernel's frames between a program's own and the kind of its wait, which are much the same for all.
 * @param {Stacks} stacks
 * @returns {Stacks}
 */
export function withoutKernelWaits({ names, starts, ownEnds, weights }) {
  const kept = {
    names: new Int32Array(names.length),
    starts: starts.slice(),
    ownEnds: ownEnds.slice(),
    weights,
  };
  for (let stack = 0, end = 0; stack < ownEnds.length; stack++) {
    // Where the program's frames end. A kernel thread has none, and keeps its own.
    let user = NONE;
    for (let at = starts[stack]; at < starts[stack + 1]; at++) {
      const name = names[at];
      if (isLabel[name] && user !== NONE && name !== separator) end = user;
      kept.names[end++] = name;
      if (!isKernel[name]) user = isLabel[name] ? NONE : end;
      if (at + 1 === ownEnds[stack]) kept.ownEnds[stack] = end;
    }
    kept.starts[stack + 1] = end;
  }
  return kept;
}
