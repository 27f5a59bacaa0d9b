// Telling apart the stalls that share a call site, as a server's endpoints share a `query` function.
// It follows `src/views/overview/callers.rs`.

import { programFrames } from "../model/frames.js";
import { sum, sumsBy } from "../model/groups.js";
import { contexts, stackOf } from "../model/recording.js";
import { textOf } from "../page/data.js";
import { names, namesFunction } from "../page/names.js";

/** At each level, a caller has a row of its own from this part of the time. */
const PARTS_FOR_A_ROW = [100, 5];

/** @typedef {{ callers: string[], members: number[] }} Part */

/** @type {string[][]} By context. */
const known = [];

/**
 * Root first, without the call site.
 * @param {number} context
 */
function callersOf(context) {
  if (!known[context]) {
    const own = programFrames(stackOf(context), contexts.kind[context]).filter(namesFunction);
    const end = own.findLastIndex((it) => names.text[it] === contexts.place[context]);
    known[context] = own.slice(0, end < 0 ? own.length : end).map((it) => textOf(names.bare[it]));
  }
  return known[context];
}

/**
 * By the callers in which their stacks first part.
 * @param {number[]} members Contexts.
 * @param {(context: number) => number} weigh
 * @param {number} from A depth.
 * @param {string[]} callers
 * @returns {Part[]}
 */
export function splitByCallers(members, weigh, from = 0, callers = []) {
  const least = sum(members, weigh) / PARTS_FOR_A_ROW[callers.length];
  const [depth, ways] =
    callers.length < PARTS_FOR_A_ROW.length ? firstFork(members, weigh, from, least) : [0, []];
  const parts = Map.groupBy(members, (it) => ways.find((name) => name === callersOf(it)[depth]));
  return [...parts].flatMap(([name, part]) =>
    name === undefined
      ? { callers, members: part }
      : splitByCallers(part, weigh, depth + 1, [...callers, name]),
  );
}

/**
 * The first depth at which two or more ways have that much time, and the functions of those.
 * @param {number[]} members
 * @param {(context: number) => number} weigh
 * @param {number} from
 * @param {number} least
 * @returns {[number, (string | undefined)[]]}
 */
function firstFork(members, weigh, from, least) {
  for (let [depth, left] = [from, members]; ; depth++) {
    const times = sumsBy(left, (it) => callersOf(it).at(depth), weigh);
    const ways = [...times].filter(([, ns]) => ns > least).map(([name]) => name);
    if (ways.length > 1) return [depth, ways];
    if (ways[0] === undefined) return [depth, []];
    left = left.filter((it) => callersOf(it)[depth] === ways[0]);
  }
}

/**
 * Where a process's stalls fan out the most is its dispatcher. Gives the function that this calls on the
 * way to one of them.
 * @param {number} context
 * @param {number[]} all One for each row.
 */
export function endpoint(context, all) {
  const own = callersOf(context);
  let beneath = all.map((it) => [...callersOf(it), textOf(contexts.place[it])]);
  const ways = [...own, ""].map((name, depth) => {
    const next = new Set(beneath.flatMap((it) => it.slice(depth, depth + 1)));
    beneath = beneath.filter((it) => it[depth] === name);
    return next.size;
  });
  const most = Math.max(...ways);
  return most > 1 ? own.slice(ways.indexOf(most), ways.indexOf(most) + 1) : [];
}
