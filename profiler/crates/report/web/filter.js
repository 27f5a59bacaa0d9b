// The address's filters: what they keep, their chips, and the flags that do the same.

/** @import { Range } from "./data.d.ts" */
/** @import { Action } from "./page/chrome.js" */

import { stacksWith } from "./model/frames.js";
import { isWhole, report, threads } from "./model/recording.js";
import { numbers, state } from "./page/address.js";
import { memoized, textOf } from "./page/data.js";
import { containerOf, HOST, processLabel, threadLabel } from "./tables/processes.js";
import { formatTime, rounded } from "./time/axis.js";

/** @type {(from: string, to: string) => Range} */
const rangeOf = memoized((from, to) => {
  const [start, end] = report.range;
  /** @type {(seconds: string, otherwise: number) => number} */
  const time = (seconds, otherwise) => (seconds ? rounded(Number(seconds) * 1e9, 1000) : otherwise);
  /** @type {Range} */
  const range = [Math.max(time(from, start), start), Math.min(time(to, end), end)];
  return range[0] < range[1] && !isWhole(range) ? range : report.range;
});

/** @type {(container: string, pid: string, tid: string, comm: string) => Uint8Array} */
const threadsOf = memoized((container, pid, tid, comm) => {
  const [pids, tids] = [numbers(pid), numbers(tid)];
  const isInside = (/** @type {number} */ thread) =>
    containerOf(thread) === container || threads.enclosing[thread].map(textOf).includes(container);
  return Uint8Array.from(threads.pid, (_, thread) =>
    Number(
      (!container || isInside(thread)) &&
        (!comm || [threads.comm[thread], threads.name[thread]].map(textOf).includes(comm)) &&
        (!pid || pids.includes(threads.pid[thread])) &&
        (!tid || tids.includes(threads.tid[thread])),
    ),
  );
});

const stacksOf = memoized((/** @type {string} */ focus) => (focus ? stacksWith(focus) : null));

/** Each part stays the same object for as long as its fields do. */
export function currentFilter() {
  const { from, to, container, pid, tid, comm, focus } = state;
  return {
    range: rangeOf(from, to),
    threads: threadsOf(container, pid, tid, comm),
    stacks: stacksOf(focus),
  };
}

/** @returns {Action[]} */
export function filterChips() {
  const { range, threads: passes } = currentFilter();
  /** @type {(field: "pid" | "tid", label: (thread: number) => string) => string} */
  const listed = (field, label) => {
    const ofLives = (/** @type {number} */ id) =>
      report.lives.thread.findLast((it) => threads[field][it] === id && (id !== 0 || passes[it]));
    const found = numbers(state[field]).map((id) => ofLives(id) ?? threads[field].indexOf(id));
    return found
      .map((thread) => (thread < 0 ? `${field} ${state[field]}` : label(thread)))
      .join(", ");
  };
  const times = range.map((ns) => formatTime(ns).replace(/.*T/, ""));
  /** @type {Action[]} */
  const all = [
    [isWhole(range) ? "" : times.join(" to "), { from: "", to: "" }],
    [state.container, { container: "" }],
    [listed("pid", processLabel), { pid: "", comm: "" }],
    [state.tid && `thread ${listed("tid", threadLabel)}`, { tid: "" }],
    [state.focus, { focus: "", function: "" }],
  ];
  return all.filter(([label]) => label);
}

/** @param {string} word */
function quoted(word) {
  return /^[\w./:,-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

/**
 * Those with which `hotwait report` gives the same figures. Null where there are none.
 * @param {boolean} showsIdle
 */
export function filterFlags(showsIdle) {
  const { range } = currentFilter();
  if (
    state.container === HOST ||
    (state.focus && report.flags.some((it) => it.startsWith("--focus")))
  )
    return null;
  const [from, to] = range.map((ns, end) => (ns === report.range[end] ? "" : formatTime(ns)));
  const own = Object.entries({
    container: state.container,
    pid: numbers(state.pid).join(),
    comm: state.comm,
    tid: numbers(state.tid).join(),
    focus: state.focus && `^${state.focus.replace(/[\\.+*?()|[\]{}^$]/g, "\\$&")}$`,
    from,
    to,
    idle: report.hasWaits ? (showsIdle ? "show" : "hide") : "",
  }).filter(([, value]) => value);
  const kept = report.flags.filter((it) => !own.some(([flag]) => it.startsWith(`--${flag} `)));
  return [...kept, ...own.map(([flag, value]) => `--${flag} ${quoted(value)}`)];
}
