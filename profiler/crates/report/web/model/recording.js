// A report's tables, with their times made absolute.

/** @import { Range, Report } from "../data.d.ts" */

import { page } from "../page/data.js";

export const report = /** @type {Report} */ (page);

/** @param {(number | null)[]} column */
function withLengths(column) {
  const [all, { length }] = [new Float64Array(column.length), report.waits];
  for (let wait = 0; wait < all.length; wait++) {
    const beyond = column[wait];
    all[wait] = beyond === null ? 0 : length[wait] + beyond;
  }
  return all;
}

export const waits = {
  ...report.waits,
  span: withLengths(report.waits.span),
  sampledWeight: withLengths(report.waits.sampledWeight),
  longest: withLengths(report.waits.longest),
};
export const contexts = report.contexts;
export const threads = report.threads;
export const kinds = report.kinds;
export const hasTasks = contexts.isOfTasks.includes(true);
export const hasCauses = report.views.some((it) => it.name === "causes");

for (const { start } of [waits, ...report.sources.map((it) => it.events)]) {
  for (let row = 1; row < start.length; row++) start[row] += start[row - 1];
}

/** @param {string} name */
export function sourceNamed(name) {
  const found = report.sources.find((it) => it.name === name);
  if (!found) throw new Error(`the report lacks its ${name}`);
  return found;
}

/** @param {number} context */
export function kindOf(context) {
  return kinds[contexts.kind[context]];
}

/** @param {number} context */
export function stackOf(context) {
  return report.paths.stack[contexts.path[context]];
}

/**
 * For a sum, the end of the time in which its waits lie.
 * @param {number} wait
 */
export function endOf(wait) {
  return waits.start[wait] + (waits.span[wait] || waits.length[wait]);
}

/**
 * The time that it stands for, before its scale.
 * @param {number} wait
 */
export function weightOf(wait) {
  return waits.sampledWeight[wait] || waits.length[wait];
}

/** @param {number} wait */
export function hasKnownTimes(wait) {
  return waits.span[wait] === 0 || (waits.span[wait] === waits.length[wait] && !isOfTasks(wait));
}

/** @param {number} wait */
export function isOfTasks(wait) {
  return contexts.isOfTasks[waits.context[wait]];
}

/** @param {Range} range */
export function isWhole([from, to]) {
  return from === report.range[0] && to === report.range[1];
}

/**
 * @param {number} time
 * @param {Range} range
 */
export function isInRange(time, [from, to]) {
  return from <= time && (time < to || to === report.range[1]);
}
