// Which function of a stack held a lock: the one in which it parts from the stack that released it.
// It follows `src/views/holders.rs`.

import {
  callersOf,
  leafOf,
  namesAt,
  ownStack,
  programFrames,
  RUNNABLE,
  userStack,
} from "../model/frames.js";
import { report } from "../model/recording.js";
import { textOf } from "../page/data.js";
import { names, namesFunction, plainName } from "../page/names.js";

const MAX_RELEASES = 32;

/** @param {number} stack */
function rootFirst(stack) {
  const locations = [];
  for (let at = userStack(stack); at > 0; at = callersOf[at]) locations.push(leafOf[at]);
  return locations.reverse();
}

/**
 * @param {Map<number, number>} released The waiting time, by the stack that ended it.
 * @returns {(step: number) => string}
 */
export function holderFinder(released) {
  const heaviestFirst = [...released].sort((a, b) => b[1] - a[1]);
  const releases = heaviestFirst.slice(0, MAX_RELEASES).map(([stack]) => rootFirst(stack));
  /** @type {Map<string, string | undefined>} */
  const known = new Map();
  return (step) => {
    const [stack, kind] = [ownStack(report.steps.stack[step]), report.steps.kind[step] ?? RUNNABLE];
    const key = `${stack} ${kind}`;
    if (!known.has(key)) known.set(key, holderIn(stack, kind, releases));
    return known.get(key) ?? textOf(report.steps.place[step]);
  };
}

/**
 * @param {number} stack
 * @param {number} kind
 * @param {number[][]} releases
 */
function holderIn(stack, kind, releases) {
  const own = rootFirst(stack);
  let [nearest, shared] = [own, 0];
  for (const release of releases) {
    let same = 0;
    while (same < own.length && own[same] === release[same]) same++;
    if (same >= shared) [nearest, shared] = [release, same];
  }
  if (shared === 0) return undefined;
  let cut = stack;
  for (let depth = own.length; depth > shared + 1; depth--) cut = callersOf[cut];
  // What is inlined there and not at the release was only called meanwhile.
  const atRelease = shared < nearest.length ? [...namesAt(nearest[shared])] : [];
  const isCallee = (/** @type {number} */ name) =>
    names.kind[name] === "inlined" &&
    namesAt(leafOf[cut]).includes(name) &&
    !atRelease.includes(name);
  const name = programFrames(cut, kind).findLast((it) => !isCallee(it));
  return name !== undefined && namesFunction(name) ? plainName(name) : undefined;
}
