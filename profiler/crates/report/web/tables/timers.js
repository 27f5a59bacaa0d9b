// Each timed function's calls, by caller. It follows `src/views/timers.rs`.

/** @import { Selection } from "../model/selection.js" */
/** @import { Column } from "../page/table.js" */
/** @import { TableView } from "./columns.js" */

import { sum } from "../model/groups.js";
import { percentile } from "../model/percentile.js";
import { report, sourceNamed } from "../model/recording.js";
import { memoized, textOf } from "../page/data.js";
import { duration, thousands } from "../page/format.js";
import { section } from "../page/table.js";
import { figure, isPicked, partialOf, pick } from "./columns.js";

const { calls, timers } = report;
const source = sourceNamed("calls");
const { scale, weight } = source.events;

/**
 * @param {number} timer
 * @param {number | null} caller Null for all.
 * @param {number[]} own Its rows of calls.
 */
function rowOf(timer, caller, own) {
  const total = (/** @type {(number | null)[]} */ column, rows = own) =>
    sum(rows, (it) => scale[it] * (column[it] ?? 0));
  const finished = own.filter((it) => !calls.isUnfinished[it]);
  const lengths = finished.map((it) => Math.floor(weight[it] / Math.max(calls.calls[it], 1)));
  const counts = finished.map((it) => scale[it] * calls.calls[it]);
  const [name, from] = [textOf(timers.name[timer]), textOf(caller)];
  return {
    key: `timers.${timer}.${caller ?? ""}`,
    label: from ? `${name} from ${from}` : name,
    members: () => ({ source, events: new Set(own) }),
    name,
    from,
    calls: total(calls.calls),
    unfinished: total(calls.calls) - total(calls.calls, finished),
    total: total(weight),
    cpu:
      report.hasWaits && finished.every((it) => calls.cpu[it] !== null) ? total(calls.cpu) : null,
    p50: percentile(lengths, counts, 50),
    p99: percentile(lengths, counts, 99),
    max:
      finished.length > 0
        ? finished.reduce((most, it) => Math.max(most, calls.longest[it]), 0)
        : null,
    cost: total(calls.cost),
  };
}

/** @typedef {ReturnType<typeof rowOf>} Row */

const rowsOf = memoized((/** @type {Selection} */ selection) => {
  const byTimer = Map.groupBy(selection.events(source), (it) => calls.timer[it]);
  const called = new Set([...byTimer.keys()].map((it) => timers.name[it]));
  /** @type {(a: Row, b: Row) => number} */
  const longestFirst = (a, b) => b.total - a.total || b.calls - a.calls;
  // A library may have an unused function of the same name.
  const shown = [...timers.name.keys()].filter(
    (it) => byTimer.has(it) || !called.has(timers.name[it]),
  );
  const groups = shown.map((timer) => {
    const own = byTimer.get(timer) ?? [];
    const callers = [...Map.groupBy(own, (it) => calls.caller[it])].map(([caller, rows]) =>
      rowOf(timer, caller, rows),
    );
    return [rowOf(timer, null, own), ...callers.sort(longestFirst)];
  });
  return groups.sort((a, b) => longestFirst(a[0], b[0])).flat();
});

const { notes, mark } = partialOf("timers");
/** @type {Column<Row>[]} */
const columns = [
  figure(
    "Calls",
    (it) => it.calls,
    (count) => mark + thousands(count),
  ),
  figure("Unfinished", (it) => it.unfinished, thousands),
  figure(
    "Total",
    (it) => it.total,
    (ns) => mark + duration(ns),
  ),
  figure(
    "On CPU",
    (it) => it.cpu,
    (ns) => mark + duration(ns),
  ),
  figure("p50", (it) => it.p50),
  figure("p99", (it) => it.p99),
  figure("Max", (it) => it.max),
  figure("Overhead", (it) => it.cost),
  {
    heading: "Function",
    text: (it) => it.name,
    link: (it) => (it.from ? null : pick(it, "timers")),
  },
  { heading: "Called from", text: (it) => it.from, link: (it) => pick(it, "timers") },
];

/** @type {TableView} */
export const TIMERS = {
  name: "timers",
  rowViews: ["timers"],
  rows: (selection) => rowsOf(selection),
  sections: ({ selection }) => [
    section({
      columns,
      rows: rowsOf(selection),
      isChosen: isPicked,
      notes: [...notes, ...report.untimed, "The times exclude the probes' overhead."],
    }),
  ],
};
