// The frames of stacks, and which of them are the program's own. It follows `src/model/call_sites.rs`.

import { textOf } from "../page/data.js";
import {
  functionName,
  isKernel,
  nameCount,
  names,
  namesFunction,
  plainName,
} from "../page/names.js";
import { heaviest, offsets, sum, sumsBy } from "./groups.js";
import { kinds, report } from "./recording.js";

const { frames, locations, stacks, steps } = report;
const stackCount = stacks.back.length + 1;

/** By stack. The empty one is 0, and has neither. */
export const callersOf = new Int32Array(stackCount);
export const leafOf = new Int32Array(stackCount);
/** By stack: how many frames it has. */
export const depthOf = new Int32Array(stackCount);
/** By location. */
export const firstFrames = offsets(locations.frames);
export const frameNames = Int32Array.from(frames.name);
export const RUNNABLE = kinds.findIndex((it) => it.name === "runnable");

for (let stack = 1; stack < stackCount; stack++) {
  callersOf[stack] = stack - stacks.back[stack - 1];
  leafOf[stack] = stacks.location[stack - 1];
  depthOf[stack] = depthOf[callersOf[stack]] + locations.frames[leafOf[stack]];
}

/**
 * A function, then those inlined into it.
 * @param {number} location
 */
export function namesAt(location) {
  return frameNames.subarray(firstFrames[location], firstFrames[location + 1]);
}

/**
 * Root first.
 * @param {number} stack
 */
export function framesOf(stack) {
  const all = [];
  for (let at = stack; at > 0; at = callersOf[at]) {
    for (let frame = firstFrames[leafOf[at] + 1] - 1; frame >= firstFrames[leafOf[at]]; frame--)
      all.push(frame);
  }
  return all.reverse();
}

/**
 * Without its kernel frames.
 * @param {number} stack
 */
export function userStack(stack) {
  let user = stack;
  while (user > 0 && isKernel[frameNames[firstFrames[leafOf[user]]]]) user = callersOf[user];
  return user;
}

/**
 * As `userStack`, but a kernel thread keeps its frames.
 * @param {number} stack
 */
export function ownStack(stack) {
  return userStack(stack) || stack;
}

/**
 * By stack: whether `--focus '^NAME$'` keeps it.
 * @param {string} wanted
 */
export function stacksWith(wanted) {
  const isMatch = new Uint8Array(nameCount).map((_, name) =>
    Number([plainName(name), textOf(names.bare[name]), functionName(name)].includes(wanted)),
  );
  const atLocations = locations.frames.map((_, location) =>
    namesAt(location).some((it) => isMatch[it]),
  );
  const marks = new Uint8Array(stackCount);
  for (let stack = 1; stack < stackCount; stack++) {
    marks[stack] = marks[callersOf[stack]] | Number(atLocations[leafOf[stack]]);
  }
  return marks;
}

/** @type {Map<number, number[]>} */
const knownPrograms = new Map();

/**
 * The names of the program's own frames, root first.
 * @param {number} stack
 * @param {number} kind Of the wait.
 */
export function programFrames(stack, kind) {
  const key = stack * kinds.length + kind;
  let own = knownPrograms.get(key);
  if (!own) {
    const all = framesOf(stack);
    const isManaged = all.some((it) => frames.isManaged[it]);
    const isOwn = (/** @type {number} */ it) =>
      frames.isManaged[it] === isManaged && (frames.ownKinds[it] >> kind) & 1;
    own = all.filter(isOwn).map((it) => frameNames[it]);
    knownPrograms.set(key, own);
  }
  return own;
}

/**
 * The innermost function of the program's own that has most of some steps' weight beneath it, with that
 * weight. Without one, it is the call site that has the most.
 * @param {Map<number, number>} weights By step.
 * @returns {[string, number] | undefined}
 */
export function commonPlace(weights) {
  const keyOf = (/** @type {number} */ step) =>
    ownStack(steps.stack[step]) * kinds.length + (steps.kind[step] ?? RUNNABLE);
  /** @type {Map<number, { ns: number, depths: number }>} */
  const byName = new Map();
  for (const [key, ns] of sumsBy(
    weights,
    ([step]) => keyOf(step),
    ([, ns]) => ns,
  )) {
    programFrames(Math.floor(key / kinds.length), key % kinds.length).forEach(
      (name, depth, all) => {
        if (all.indexOf(name) < depth) return;
        const sums = byName.get(name) ?? { ns: 0, depths: 0 };
        byName.set(name, { ns: sums.ns + ns, depths: sums.depths + depth * ns });
      },
    );
  }
  const total = sum(weights.values(), (ns) => ns);
  const named = [...byName].filter(([name]) => namesFunction(name));
  const common = [...Map.groupBy(named, ([name]) => functionName(name)).values()]
    .map((all) => ({
      all,
      ns: sum(all, ([, it]) => it.ns),
      depths: sum(all, ([, it]) => it.depths),
    }))
    .filter((it) => it.ns > (total * 2) / 3 - 1)
    .sort((a, b) => b.depths / b.ns - a.depths / a.ns);
  if (common.length === 0) {
    return heaviest(
      sumsBy(
        weights,
        ([step]) => textOf(steps.place[step]),
        ([, ns]) => ns,
      ),
      "last",
    );
  }
  const lines = sumsBy(
    common[0].all,
    ([name]) => plainName(name),
    ([, it]) => it.ns,
  );
  return [heaviest(lines, "last")?.[0] ?? "", Math.min(total, common[0].ns)];
}
