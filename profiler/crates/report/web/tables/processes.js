// The time of each process, thread and container. It follows `src/views/processes/figures.rs`.

/** @import { ThreadTimes } from "../model/threads.js" */
/** @import { Changes } from "../page/address.js" */
/** @import { Column } from "../page/table.js" */
/** @import { TableView } from "./columns.js" */

import { sum } from "../model/groups.js";
import { report, threads } from "../model/recording.js";
import { NO_ZOOM } from "../page/address.js";
import { textOf } from "../page/data.js";
import { duration, withMargin } from "../page/format.js";
import { section } from "../page/table.js";
import { formatTime } from "../time/axis.js";
import { figure } from "./columns.js";

export const HOST = "[host]";
const { lives } = report;

/**
 * @typedef {object} Row
 * @property {number} thread The one that it is named after.
 * @property {number[]} threads
 * @property {number} start
 * @property {number} end
 * @property {boolean} hasEnded
 * @property {number} running
 * @property {number} stalled
 * @property {number} idle
 */

/** @param {number} thread */
export function containerOf(thread) {
  return textOf(threads.container[thread]) || HOST;
}

/**
 * The threads that lived in the range, in groups, the busiest first.
 * @param {ThreadTimes} times
 * @param {(thread: number) => unknown} keyOf
 * @param {boolean} keepsWaits Whether one that only has waits there is listed too.
 * @returns {Row[]}
 */
export function threadGroups(times, keyOf, keepsWaits = true) {
  const [from, to] = times.selection.range;
  const members = Map.groupBy(threads.pid.keys(), keyOf);
  const rows = [...Map.groupBy(times.lives(), (life) => keyOf(lives.thread[life]))].flatMap(
    ([key, all]) => {
      const own = members.get(key) ?? [];
      const living = all.filter((life) => lives.start[life] < to && from < lives.end[life]);
      // A history spreads waits over its intervals, and so beyond their threads' lives.
      const hasWaits = keepsWaits && own.some((it) => times.stalled[it] + times.idle[it] > 0);
      const inside = living.length === 0 && hasWaits ? all : living;
      if (inside.length === 0) return [];
      const identityOf = (/** @type {number} */ life) => threads.identity[lives.thread[life]];
      const first =
        inside.findLast((it) => threads.pid[lives.thread[it]] === threads.tid[lives.thread[it]]) ??
        inside[0];
      return {
        // Under its last names, whatever the range.
        thread: lives.thread[all.findLast((it) => identityOf(it) === identityOf(first)) ?? first],
        threads: own,
        start: Math.max(
          from,
          inside.reduce((least, it) => Math.min(least, lives.start[it]), to),
        ),
        end: Math.min(
          to,
          inside.reduce((most, it) => Math.max(most, lives.end[it]), from),
        ),
        hasEnded: inside.every((it) => lives.hasEnded[it] && lives.end[it] <= to),
        running: sum(own, (it) => times.running[it]),
        stalled: sum(own, (it) => times.stalled[it]),
        idle: sum(own, (it) => times.idle[it]),
      };
    },
  );
  return rows.sort((a, b) => b.running + b.stalled - a.running - a.stalled);
}

/**
 * @param {string} name
 * @param {(thread: number) => unknown} keyOf
 * @param {Column<Row>[]} more
 * @returns {TableView}
 */
function tableView(name, keyOf, more) {
  return {
    name,
    sections(shown) {
      const times = shown.times();
      /** @type {Column<Row>[]} */
      const ofWaits = [
        figure(
          "Stalled",
          (it) => it.stalled,
          (ns, it) => withMargin(ns, times.margin(it.threads, false)),
        ),
        figure(
          "Idle",
          (it) => it.idle,
          (ns, it) => withMargin(ns, times.margin(it.threads, true)),
        ),
      ];
      const columns = [
        figure("CPU", (/** @type {Row} */ it) => it.running),
        ...(report.hasWaits ? ofWaits : []),
        ...more,
      ];
      const isEstimate = times.selection.picksStacks || report.hasPatterns;
      const notes = isEstimate
        ? ["The CPU times are estimates, from the samples of the stacks that pass the filter."]
        : [];
      return [section({ columns, rows: threadGroups(times, keyOf, name !== "processes"), notes })];
    },
  };
}

/**
 * In a history, the short-lived processes of one name are one, with the pid 0.
 * @param {number} thread
 * @returns {Changes}
 */
export function toProcess(thread) {
  const comm = threads.pid[thread] === 0 ? textOf(threads.comm[thread]) : "";
  return { pid: String(threads.pid[thread]), comm, tid: "", ...NO_ZOOM };
}

/**
 * Likewise, a process's short-lived threads have the tid 0.
 * @param {number} thread
 * @returns {Changes}
 */
export function toThread(thread) {
  return {
    ...(threads.tid[thread] === 0 ? toProcess(thread) : NO_ZOOM),
    tid: String(threads.tid[thread]),
  };
}

/**
 * It may be outside the selection, or outside the report.
 * @param {number} thread
 */
export function toThreadOfChain(thread) {
  const isThere = lives.thread.some((it) => threads.identity[it] === threads.identity[thread]);
  return isThere
    ? { pid: "", comm: "", container: "", focus: "", row: "", ...toThread(thread) }
    : null;
}

/** @type {(thread: number) => Changes} */
export const toContainer = (thread) => ({ container: containerOf(thread), ...NO_ZOOM });

/** @param {number} thread */
export function processLabel(thread) {
  return `${textOf(threads.comm[thread])} (${threads.pid[thread] || "many"})`;
}

/** @param {number} thread */
export function threadLabel(thread) {
  return `${textOf(threads.name[thread])} (${threads.tid[thread] || "many"})`;
}

/** @type {(heading: string, label: (thread: number) => string, link: (thread: number) => Changes) => Column<Row>} */
const named = (heading, label, link) => ({
  heading,
  text: (it) => label(it.thread),
  link: (it) => link(it.thread),
});

/** @type {Column<Row>[]} */
const LIFE = [
  figure(
    "Wall",
    (it) => Math.max(0, it.end - it.start),
    (ns, it) => (it.hasEnded ? "" : "≥ ") + duration(ns),
  ),
  figure(
    "Start",
    (it) => it.start,
    (ns) => formatTime(ns, 1e6),
  ),
];
const PROCESS = named("Process", processLabel, toProcess);
const CONTAINER = named("Container", containerOf, toContainer);
/** @type {Column<Row>} */
const COMMAND = { heading: "Command", text: (it) => textOf(threads.command[it.thread]) };

export const hasContainers = threads.container.some((it) => it !== null);
export const PROCESSES = tableView("processes", (thread) => threads.process[thread], [
  ...LIFE,
  PROCESS,
  ...(hasContainers ? [CONTAINER] : []),
  ...(threads.command.some((it) => it !== null) ? [COMMAND] : []),
]);
export const THREADS = tableView("threads", (thread) => threads.identity[thread], [
  ...LIFE,
  named("Thread", threadLabel, toThread),
  PROCESS,
]);
export const CONTAINERS = tableView("containers", containerOf, [CONTAINER]);
