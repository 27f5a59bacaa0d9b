// What the address asks for: the selection and the view. What it leaves open is chosen by where the time is.

/** @import { Range, View } from "./data.d.ts" */
/** @import { Filter } from "./model/selection.js" */
/** @import { Pickable, TableView } from "./tables/columns.js" */

import { currentFilter } from "./filter.js";
import { hasCauses, report, threads } from "./model/recording.js";
import { Selection } from "./model/selection.js";
import { ViewStacks, WAIT_VIEWS } from "./model/stacks.js";
import { ThreadTimes } from "./model/threads.js";
import { state } from "./page/address.js";
import { memoized } from "./page/data.js";
import { ADDRESS_SPACE } from "./tables/address_space.js";
import { FUNCTIONS } from "./tables/functions.js";
import { LIFETIMES } from "./tables/lifetimes.js";
import { hasLines, LINES } from "./tables/lines.js";
import { LOCKS } from "./tables/locks.js";
import { OVERVIEW } from "./tables/overview.js";
import { CONTAINERS, hasContainers, PROCESSES, THREADS } from "./tables/processes.js";
import { STALLS } from "./tables/stalls.js";
import { TIMERS } from "./tables/timers.js";

/** With less running and stalled time than one part in this many of the range, the idle waits are what there is. */
const QUIET_PARTS = 100;
/** Less stalled time than one part in this many of the running time is not worth opening on. */
const PARTS_OF_NOTE = 10;

/** @type {(name: string | null) => View | undefined} */
const viewNamed = (name) => report.views.find((it) => it.name === name);
const MEASURED_TABLES = [ADDRESS_SPACE, LIFETIMES, TIMERS].filter((it) =>
  it.rowViews?.some(viewNamed),
);

export const TABLES = [
  ...(report.hasWaits ? [OVERVIEW, STALLS, LOCKS] : []),
  FUNCTIONS,
  ...(hasLines ? [LINES] : []),
  ...(report.isFolded ? [] : [PROCESSES, THREADS]),
  ...(hasContainers ? [CONTAINERS] : []),
  ...(report.isFolded ? [] : MEASURED_TABLES),
];

/** @type {WeakMap<Selection, ThreadTimes>} */
const knownTimes = new WeakMap();

/** @param {Selection} selection */
export function timesOf(selection) {
  const times = knownTimes.get(selection) ?? new ThreadTimes(selection);
  knownTimes.set(selection, times);
  return times;
}

/** @type {(selection: Selection, view: View, showsIdle: boolean) => ViewStacks} */
export const stacksOf = memoized(
  (selection, view, showsIdle) => new ViewStacks(selection, view, showsIdle),
);

/** The selection over some range, without a table's row and with it. */
class Selector {
  /** @type {(range: Range, threads: Filter["threads"], stacks: Filter["stacks"]) => Selection} */
  all = memoized(
    (range, threads, stacks) => new Selection({ range, threads, stacks, members: null }),
  );
  /** @type {(all: Selection, table: TableView, key: string, showsIdle: boolean) => Pickable | undefined} */
  find = memoized((all, table, key, showsIdle) =>
    table.rows?.(all, showsIdle).find((it) => it.key === key),
  );
  /** @type {(all: Selection, row: Pickable | undefined) => Selection} */
  only = memoized((all, row) => new Selection({ ...all.filter, members: row?.members() ?? {} }));
}
const [ofRange, ofAllTime] = [new Selector(), new Selector()];

/**
 * @param {Selection} selection
 * @param {boolean | null} asksForIdle
 */
function weigh(selection, asksForIdle) {
  const [times, [from, to]] = [timesOf(selection), selection.range];
  const [running, stalled, idle] = [times.running, times.stalled, times.idle].map((all) =>
    all.reduce((a, b) => a + b, 0),
  );
  const [ofTasks] = selection.taskTime(false);
  const isQuiet = idle > 0 && running + stalled + ofTasks < (to - from) / QUIET_PARTS;
  const showsIdle = asksForIdle ?? isQuiet;
  const waited = stalled + ofTasks + (isQuiet && showsIdle ? idle : 0);
  return { running, waited, isInTasks: ofTasks > waited / 2, showsIdle };
}

/** It is the same whatever is selected, so that tables don't change places by themselves. */
export const firstTable = memoized(() => {
  const asked = TABLES.find((it) => it.name === report.firstTable);
  if (asked || !report.hasWaits || !WAIT_VIEWS.includes(report.firstView ?? "wall"))
    return asked ?? FUNCTIONS;
  const filter = currentFilter();
  const isFiltered = filter.stacks || filter.threads.includes(0);
  const everything = isFiltered
    ? new Selector().all(report.range, new Uint8Array(threads.pid.length).fill(1), null)
    : ofAllTime.all(report.range, filter.threads, null);
  const { running, waited } = weigh(everything, report.showsIdle);
  return waited > running / PARTS_OF_NOTE || report.findings.length > 0 ? OVERVIEW : FUNCTIONS;
});

export function decide() {
  const { range, threads, stacks } = currentFilter();
  const whole = ofAllTime.all(report.range, threads, stacks);
  const all = range === report.range ? whole : ofRange.all(range, threads, stacks);
  const { running, waited, isInTasks, showsIdle } = weigh(
    all,
    state.idle ? state.idle === "show" : report.showsIdle,
  );
  const ofWaits = isInTasks ? "tasks" : hasCauses ? "causes" : "wall";
  const ofTime = waited > running ? ofWaits : "cpu";
  const view =
    [state.view, report.firstView, ofTime, "wall"].map(viewNamed).find((it) => it) ??
    report.views[0];
  const shown = { all, selection: all, overAllTime: whole, view, showsIdle };
  const table = TABLES.find((it) => it.rows && state.row.startsWith(`${it.name}.`));
  if (!table) return { ...shown, row: null };
  // Rows are grouped anew for each range, so one may be there in only one of the two.
  const inWhole = ofAllTime.find(whole, table, state.row, showsIdle);
  const inRange =
    all === whole ? inWhole : (ofRange.find(all, table, state.row, showsIdle) ?? inWhole);
  const overAllTime = ofAllTime.only(whole, inWhole ?? inRange);
  const selection = all === whole ? overAllTime : ofRange.only(all, inRange);
  return {
    ...shown,
    selection,
    overAllTime,
    row: { table, label: inRange?.label ?? `a row of ${table.name} that is not here` },
  };
}

/** @typedef {ReturnType<typeof decide>} Shown */
