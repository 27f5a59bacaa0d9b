// The page of a report: its timeline, its chips and its tables, above its views.

/** @import { View } from "./data.d.ts" */
/** @import { Selection } from "./model/selection.js" */
/** @import { Action } from "./page/chrome.js" */
/** @import { Section } from "./page/table.js" */
/** @import { Shown } from "./shown.js" */
/** @import { TableView } from "./tables/columns.js" */

import { filterChips, filterFlags } from "./filter.js";
import { report } from "./model/recording.js";
import { state } from "./page/address.js";
import { showChips, showSections, showTabs, start } from "./page/chrome.js";
import { memoized } from "./page/data.js";
import { byId } from "./page/dom.js";
import { duration, withMargin } from "./page/format.js";
import { decide, firstTable, stacksOf, TABLES, timesOf } from "./shown.js";
import { FUNCTION, FUNCTIONS } from "./tables/functions.js";
import { chosenWait, WAIT } from "./tables/wait.js";
import { Timeline } from "./time/timeline.js";
import { graph, showView } from "./views.js";

/** @type {(table: TableView, selection: Selection, view: View, showsIdle: boolean, ...state: string[]) => Section[]} */
const sectionsOf = memoized((table, selection, view, showsIdle, ..._state) =>
  table.sections({
    selection,
    showsIdle,
    stacks: () => stacksOf(selection, view, showsIdle),
    times: () => timesOf(selection),
  }),
);

/** @param {Shown} shown */
function showTable({ all, selection, row, view, showsIdle }) {
  const titleOf = (/** @type {TableView} */ { name }) => name[0].toUpperCase() + name.slice(1);
  const tables = [
    ...TABLES,
    ...(state.function ? [FUNCTION] : []),
    ...(chosenWait(selection) === null ? [] : [WAIT]),
  ];
  const table =
    tables.find((it) => it.name === state.table) ??
    (state.table === FUNCTION.name ? FUNCTIONS : firstTable());
  /** @type {Action[]} */
  const tabs = tables.map((it) => [titleOf(it), { table: it.name, sort: "" }]);
  showTabs("table-tabs", tabs, titleOf(table));
  // The table that a row was chosen from keeps its others.
  const source = table === row?.table ? all : selection;
  showSections(sectionsOf(table, source, view, showsIdle, state.function, state.wait));
}

const describeTotals = memoized((/** @type {Selection} */ selection) => {
  const { running, stalled, idle } = timesOf(selection).totals();
  const [ofStalled, ofIdle] = [stalled, idle].map(([ns, margin]) => withMargin(ns, margin));
  const waits = report.hasWaits
    ? `, stalled ${ofStalled}, idle ${ofIdle}`
    : "; waits were not recorded";
  const ofTasks = [false, true].map((isIdle) => selection.taskTime(isIdle));
  const [stalledTasks, idleTasks] = ofTasks.map(([ns, margin]) => withMargin(ns, margin));
  const hasTasks = ofTasks.some(([ns]) => ns > 0);
  const tasks = hasTasks ? `. Parked tasks: stalled ${stalledTasks}, idle ${idleTasks}` : "";
  return `Thread time: running ${duration(running)}${waits}${tasks}`;
});

const timeline = report.isFolded ? null : new Timeline();
start(graph, () => {
  const shown = decide();
  const { selection, row, view } = shown;
  const flags = row ? null : filterFlags(shown.showsIdle);
  byId("totals").textContent = report.isFolded ? "" : describeTotals(selection);
  byId("command").textContent = flags
    ? `The same in a terminal: hotwait report --view ${view.name} ${flags.join(" ")}`
    : "";
  timeline?.show(shown.overAllTime, selection.range);
  showTable(shown);
  const chips = filterChips();
  if (row) chips.push([row.label, { row: "" }]);
  showChips(chips, showView(shown) ? null : graph);
});
