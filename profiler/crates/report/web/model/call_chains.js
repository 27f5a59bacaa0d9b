// Stacks as chains of functions. It follows `src/model/call_chains.rs`.

/** @import { ViewStacks } from "./stacks.js" */

import { texts } from "../page/data.js";
import { isKernel, isLabel, names } from "../page/names.js";
import { addTo } from "./groups.js";
import { report } from "./recording.js";

/** By name. A function is twice the number of its text, plus one if it is only a label. */
const functionOf = Int32Array.from(names.function, (text, name) => 2 * text + isLabel[name]);

/** @param {number} id */
export function nameOfFunction(id) {
  return texts[id >> 1];
}

/**
 * Gives each stack's functions from leaf to root. Off the CPU every stack ends in the scheduler, so there
 * they are the user functions; among wakers they are the waker's.
 * @param {ViewStacks} stacks
 * @param {(stack: number, chain: number[], length: number) => void} take
 */
function forEachChain({ names, starts, weights, isOfWakers }, take) {
  const chain = [0];
  for (let stack = 0; stack < weights.length; stack++) {
    const start = starts[stack];
    const end = starts[stack + 1];
    const waker = isOfWakers ? names.subarray(start, end).indexOf(report.separator) + 1 : 0;
    const isWaiting = isOfWakers || isLabel[names[end - 1]] === 1;
    const step = waker > 0 ? 1 : -1;
    let length = 0;
    for (let at = waker > 0 ? start + waker : end - 1; at >= start && at < end; at += step) {
      const name = names[at];
      if (!isLabel[name] && !(isWaiting && isKernel[name])) chain[length++] = functionOf[name];
    }
    if (length === 0 && start < end) chain[length++] = functionOf[names[end - 1]];
    if (length > 0) take(stack, chain, length);
  }
}

/**
 * Each function's own weight, and that with its callees; and those that have any, heaviest first.
 * @param {ViewStacks} stacks
 */
export function functionWeights(stacks) {
  const [own, total] = [new Float64Array(2 * texts.length), new Float64Array(2 * texts.length)];
  const countedIn = new Int32Array(total.length).fill(-1);
  forEachChain(stacks, (stack, chain, length) => {
    own[chain[0]] += stacks.weights[stack];
    for (let at = 0; at < length; at++) {
      if (countedIn[chain[at]] !== stack) total[chain[at]] += stacks.weights[stack];
      countedIn[chain[at]] = stack;
    }
  });
  const all = [];
  for (let id = 0; id < total.length; id++) if (total[id] > 0) all.push(id);
  return { own, total, all: all.sort((a, b) => own[b] - own[a] || total[b] - total[a]) };
}

/**
 * One function's weights, with those of its callers and its callees. Recursion counts once.
 * @param {ViewStacks} stacks
 * @param {string} name
 */
export function callsOf(stacks, name) {
  const id = 2 * texts.indexOf(name);
  /** @type {Map<number, number>[]} */
  const [callers, callees] = [new Map(), new Map()];
  let [own, total] = [0, 0];
  forEachChain(stacks, (stack, chain, length) => {
    let at = chain.indexOf(id);
    if (at < 0 || at >= length) return;
    const [ns, above, below] = [stacks.weights[stack], new Set(), new Set()];
    own += at === 0 ? ns : 0;
    total += ns;
    for (; at >= 0 && at < length; at = chain.indexOf(id, at + 1)) {
      if (at + 1 < length) above.add(chain[at + 1]);
      if (at > 0) below.add(chain[at - 1]);
    }
    for (const caller of above) addTo(callers, caller, ns);
    for (const callee of below) addTo(callees, callee, ns);
  });
  return { own, total, callers, callees };
}

/**
 * Whether a function is in a waiter's own stack, where `--focus` looks for it.
 * @param {ViewStacks} stacks
 * @returns {(id: number) => boolean}
 */
export function isFocusable({ view, names, starts, ownEnds }) {
  if (view.name !== "causes" || report.isFolded) return () => true;
  const isOwn = new Uint8Array(2 * texts.length);
  ownEnds.forEach((end, stack) => {
    for (let at = starts[stack]; at < end; at++) isOwn[functionOf[names[at]]] = 1;
  });
  return (id) => isOwn[id] === 1;
}
