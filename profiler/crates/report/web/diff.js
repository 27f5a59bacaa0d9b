// The page of a comparison: its tables, and a flame graph of either side that is coloured by the change.

/** @import { Change, Diff } from "./data.d.ts" */
/** @import { Frame } from "./page/call_tree.js" */
/** @import { Action } from "./page/chrome.js" */
/** @import { Subject } from "./page/graph.js" */
/** @import { Column, Section } from "./page/table.js" */

import { state } from "./page/address.js";
import {
  currentSearch,
  showChips,
  showLegend,
  showNotice,
  showSections,
  showTabs,
  start,
} from "./page/chrome.js";
import { page, texts } from "./page/data.js";
import { amount, thousands } from "./page/format.js";
import { Graph } from "./page/graph.js";
import { plainName } from "./page/names.js";
import { section } from "./page/table.js";

const { nodes, changes, functions, callSites, ...diff } = /** @type {Diff} */ (page);
const NOISE_NOTE = "~ marks a change within the sampling noise.";

/** @type {(weight: number) => string} */
const shown = (weight) => amount(weight, diff, true);

/** @param {Change} change */
function difference([before, after, isNoise]) {
  // Scaling a side leaves a rounding error in each of its stacks.
  if (Math.abs(after - before) <= after * 1e-6) return "0";
  return `${isNoise ? "~" : ""}${after < before ? "-" : "+"}${shown(Math.abs(after - before))}`;
}

/** @param {Change} change */
function ratio([before, after, isNoise]) {
  if (before === after) return "";
  if (before === 0 || after === 0) return before === 0 ? "new" : "gone";
  const percent = ((100 * Math.abs(after - before)) / before).toFixed(1);
  return `${isNoise ? "~" : ""}${after < before ? "-" : "+"}${percent}%`;
}

/** @type {(heading: string, of: Change[], text?: (change: Change) => string) => Column<number>} */
const changeColumn = (heading, of, text = difference) => ({
  heading,
  value: (row) => (text === ratio ? of[row][1] / of[row][0] : of[row][1] - of[row][0]),
  text: (row) => text(of[row]),
});
/** @type {(of: Change[]) => Column<number>[]} */
const sideColumns = (of) =>
  ["Before", "After"].map((heading, side) => ({
    heading,
    value: (row) => Number(of[row][side]),
    text: (row) => shown(Number(of[row][side])),
  }));
/** @type {(heading: string, of: number[]) => Column<number>} */
const nameColumn = (heading, of) => ({
  heading,
  text: (row) => texts[of[row]],
  link: (row) => ({ search: texts[of[row]] }),
});

/** @type {Map<string, Section[]>} */
const tables = new Map();
if (callSites.comm.length > 0) {
  const { total, counts, typical, kind, isIdle } = callSites;
  /** @type {(ns: number) => string} */
  const each = (ns) => (ns === 0 ? "-" : shown(ns));
  /** @type {Column<number>[]} */
  const columns = [
    changeColumn("Change", total),
    ...sideColumns(total),
    {
      heading: "Count",
      value: (row) => counts[row][1] - counts[row][0],
      text: (row) => counts[row].map(thousands).join(" → "),
    },
    changeColumn(
      "Each",
      typical,
      ([before, after, isNoise]) =>
        `${isNoise && before !== after ? "~" : ""}${each(before)} → ${each(after)}`,
    ),
    { heading: "Kind", text: (row) => texts[kind[row]] + (isIdle[row] ? ", idle" : "") },
    { heading: "Process", text: (row) => texts[callSites.comm[row]] },
    nameColumn("Where", callSites.place),
  ];
  tables.set("Stalls", [section({ columns, rows: [...total.keys()], notes: [NOISE_NOTE] })]);
}
const columns = [
  changeColumn("Self", functions.own),
  ...sideColumns(functions.total),
  changeColumn("Total", functions.total),
  changeColumn("Ratio", functions.total, ratio),
  nameColumn("Function", functions.name),
];
tables.set("Functions", [
  section({ columns, rows: [...functions.name.keys()], notes: [NOISE_NOTE] }),
]);

const depths = new Int32Array(nodes.name.length + 1);
nodes.parent.forEach((parent, nth) => {
  depths[nth + 1] = depths[parent] + 1;
});
const starts = new Int32Array(changes.node.length + 1);
changes.node.forEach((node, stack) => {
  starts[stack + 1] = starts[stack] + depths[node];
});
const names = new Int32Array(starts[changes.node.length]);
changes.node.forEach((leaf, stack) => {
  let at = starts[stack + 1];
  for (let node = leaf; node > 0; node = nodes.parent[node - 1]) names[--at] = nodes.name[node - 1];
});

/**
 * With the change of those of its stacks that changed by more than the noise.
 * @param {Frame} frame
 */
function sumsOf(frame) {
  let [before, after, certain] = [0, 0, 0];
  for (const stack of frame.stacks) {
    const change = changes.change[stack];
    before += change[0];
    after += change[1];
    certain += change[2] ? 0 : change[1] - change[0];
  }
  return { before, after, certain };
}

/** @type {Subject[]} Before, and after. */
const subjects = [0, 1].map((side) => ({
  stacks: {
    names,
    starts,
    ownEnds: starts.subarray(1),
    weights: changes.change.map((it) => Number(it[side])),
  },
  view: side === 0 ? "before" : "",
  label: (frame) => plainName(frame.name),
  figures(frame) {
    const { before, after, certain } = sumsOf(frame);
    return `${shown(before)} → ${shown(after)} (${difference([before, after, certain === 0])})`;
  },
  colour(frame, palette) {
    const { before, after, certain } = sumsOf(frame);
    const strength = Math.sqrt(Math.abs(certain) / Math.max(before, after, 1));
    return palette.ofGroup(certain < 0 ? "shrank" : "grew", 0, strength);
  },
}));

const graph = new Graph();
start(graph, () => {
  const labels = [...tables.keys()];
  const table = labels.find((it) => it.toLowerCase() === state.table) ?? labels[0];
  /** @type {Action[]} */
  const tabs = labels.map((it) => [it, { table: it.toLowerCase(), sort: "" }]);
  showTabs("table-tabs", tabs, table);
  showSections(tables.get(table) ?? []);
  const isBefore = state.view === "before";
  showTabs(
    "view-tabs",
    [
      ["Before", { view: "before" }],
      ["After", { view: "" }],
    ],
    isBefore ? "Before" : "After",
  );
  showLegend(["grew", "shrank", "within the noise"]);
  graph.show(subjects[isBefore ? 0 : 1], currentSearch());
  showNotice(graph.isEmpty() ? "None: this side has no such stacks." : "");
  showChips([], graph);
});
