// Where in time a weight lies. It is spread evenly, except that a sum of waits keeps out of the waits of its
// thread whose times are known. It follows `src/model/placement.rs`.

/** @import { Range, Source } from "../data.d.ts" */

import { indexBy } from "./groups.js";
import {
  endOf,
  hasKnownTimes,
  isInRange,
  isOfTasks,
  threads,
  waits,
  weightOf,
} from "./recording.js";

/** @typedef {{ starts: number[], ends: number[], before: number[] }} Taken */

export const identityCount = threads.identity.reduce((most, it) => Math.max(most, it + 1), 0);
/** A thread's own. Tasks' waits are only booked under one. */
export const waitsOfIdentity = indexBy(
  waits.thread.length,
  (wait) => (isOfTasks(wait) ? identityCount : threads.identity[waits.thread[wait]]),
  identityCount + 1,
);

/** @type {Taken[]} By identity. */
const allTaken = [];

/** @param {number} identity */
function findTaken(identity) {
  const known = waitsOfIdentity(identity).filter(hasKnownTimes);
  /** @type {Taken} */
  const taken = { starts: [], ends: [], before: [] };
  let [end, before] = [0, 0];
  for (const wait of known.sort((a, b) => waits.start[a] - waits.start[b])) {
    const start = Math.max(waits.start[wait], end);
    end = Math.max(endOf(wait), start);
    taken.starts.push(start);
    taken.ends.push(end);
    taken.before.push(before);
    before += end - start;
  }
  return taken;
}

/**
 * @param {Taken} taken
 * @param {number} time
 */
function freeBefore({ starts, ends, before }, time) {
  let [low, high] = [0, starts.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (starts[middle] < time) low = middle + 1;
    else high = middle;
  }
  const last = low - 1;
  return low === 0 ? time : time - before[last] - (Math.min(ends[last], time) - starts[last]);
}

/**
 * The part of a wait's weight that lies in a range, before its scale.
 * @param {number} wait
 * @param {number} from
 * @param {number} to
 */
export function waitIn(wait, from, to) {
  const start = waits.start[wait];
  const end = endOf(wait);
  if (from <= start && end <= to) return weightOf(wait);
  if (end <= from || to <= start) return 0;
  const thread = waits.thread[wait];
  if (!hasKnownTimes(wait) && !threads.isSummed[thread] && !isOfTasks(wait)) {
    const identity = threads.identity[thread];
    allTaken[identity] ??= findTaken(identity);
    const taken = allTaken[identity];
    const free = freeBefore(taken, end) - freeBefore(taken, start);
    const inside = freeBefore(taken, Math.min(end, to)) - freeBefore(taken, Math.max(start, from));
    if (free > 0) return (weightOf(wait) * inside) / free;
  }
  return weightOf(wait) * partIn(start, end - start, from, to);
}

/**
 * Of something that is spread evenly: from 0 to 1.
 * @param {number} start
 * @param {number} span
 * @param {number} from
 * @param {number} to
 */
export function partIn(start, span, from, to) {
  return Math.max(0, Math.min(start + span, to) - Math.max(start, from)) / span;
}

/**
 * @param {Source["events"]} events
 * @param {number} event
 * @param {Range} range
 */
export function partOfEvent({ start, span }, event, range) {
  return span[event] === 0
    ? Number(isInRange(start[event], range))
    : partIn(start[event], span[event], range[0], range[1]);
}
