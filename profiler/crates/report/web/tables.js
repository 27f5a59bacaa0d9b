// The tables. Their times follow the timeline's range, and each name leads to its stacks.

/** @import { WaitStats, TimeTableName, View } from "./data.d.ts" */
/** @import { Tree } from "./tree.js" */

import { button, make } from "./dom.js";
import { withMargin } from "./margin.js";
import {
  amount,
  BLOCKED,
  data,
  duration,
  frames,
  frameText,
  hasWaits,
  IDLE,
  RUNNABLE,
  RUNNING,
  rowStarts,
  share,
  wakerStarts,
} from "./model.js";

/** @typedef {{ label: string, has: (row: number) => boolean }} Scope */
/** @typedef {(scope: Scope, view?: View) => void} ShowStacks */
/** @typedef {(Node | string)[]} Cells */
/**
 * @typedef {object} Table
 * @property {string[]} headings Those of figures start with `>`.
 * @property {(() => Cells)[]} rows
 * @property {string[]} notes
 */
/**
 * @typedef {object} Selection
 * @property {Tree} tree
 * @property {Uint8Array | null} matches By name.
 * @property {boolean} showsIdle
 * @property {boolean} isWhole
 * @property {ShowStacks} showStacks
 */

const hasCauses = data.views.includes("causes");
const isLabel = Uint8Array.from(data.names, ([, kind]) => Number(kind === "label"));
const isKernel = Uint8Array.from(data.names, ([, kind]) => Number(kind === "kernel"));
/**
 * The same however it was compiled, and in all of its lines.
 * @param {number} name
 */
export function functionName(name) {
  const [text, kind] = data.names[name];
  if (kind === "kernel") return frameText(name);
  return kind === "interpreted" ? text.replace(/:\d+\)$/, ")") : text.replace(/_\[[01]]$/, "");
}
const keys = data.names.map((_, name) => `${isLabel[name]}${functionName(name)}`);
const representatives = new Map(keys.map((key, name) => [key, name]));
/** By name: the one that stands for its function. */
const functionOf = Int32Array.from(keys, (key, name) => representatives.get(key) ?? name);

/**
 * As `hotwait report --view functions` counts them: a wait's are its user functions, and among
 * wakers they are the waker's.
 * @param {Selection} selection
 * @returns {Table}
 */
function functionTable({ tree, matches, showStacks }) {
  const [own, total] = [0, 0].map(() => new Float64Array(data.names.length));
  const countedIn = new Int32Array(data.names.length).fill(-1);
  for (const row of tree.root.rows) {
    const end = tree.endOf(row);
    const isOfWaker = tree.view === "wakers" && end > wakerStarts[row];
    const isWaiting = isOfWaker || isLabel[frames[end - 1]];
    const first = isOfWaker ? wakerStarts[row] : end - 1;
    const step = isOfWaker ? 1 : -1;
    let leaf = -1;
    for (let at = first; at >= rowStarts[row] && at < end; at += step) {
      const name = functionOf[frames[at]];
      if (isLabel[name] || (isWaiting && isKernel[name]) || countedIn[name] === row) continue;
      countedIn[name] = row;
      total[name] += tree.weights[row];
      if (leaf < 0) leaf = name;
    }
    if (leaf < 0 && end > rowStarts[row]) {
      leaf = frames[end - 1];
      total[leaf] += tree.weights[row];
    }
    if (leaf >= 0) own[leaf] += tree.weights[row];
  }
  const found = matches && new Set(functionOf.filter((_, name) => matches[name]));
  const names = [...data.names.keys()].filter(
    (name) => total[name] > 0 && (found?.has(name) ?? true),
  );
  names.sort((a, b) => own[b] - own[a] || total[b] - total[a]);
  /** @type {(name: number) => () => Cells} */
  const row = (name) => () => {
    const label = functionName(name);
    const show = () => {
      const same = Uint8Array.from(functionOf, (it) => Number(it === name));
      showStacks({
        label,
        has: (row) => frames.subarray(rowStarts[row], tree.endOf(row)).some((it) => same[it]),
      });
    };
    const figures = [own[name], total[name]].flatMap((ns) => [
      amount(ns, tree.view),
      share(ns, tree.root.weight),
    ]);
    return [...figures, button(label, "link", show)];
  };
  return {
    headings: [">Self", ">Share", ">Total", ">Share", "Function"],
    rows: names.map(row),
    notes: [],
  };
}

/**
 * @template {WaitStats} Group
 * @param {Selection} selection
 * @param {Group[]} groups
 * @param {number[]} ofRows
 * @param {(group: Group) => [name: string, waker: string | null | undefined] | null} describe
 * @param {[string, string]} headings
 * @returns {Table}
 */
function waitTable({ tree, isWhole, showStacks }, groups, ofRows, describe, headings) {
  const times = new Float64Array(groups.length);
  /** @type {number[][]} */
  const members = groups.map(() => []);
  ofRows.forEach((group, row) => {
    if (group < 0 || data.rows.state[row] > IDLE) return;
    times[group] += tree.weights[row];
    members[group].push(row);
  });
  const order = [...groups.keys()]
    .filter((index) => times[index] > 0)
    .sort((a, b) => times[b] - times[a]);
  const rows = order.flatMap((index) => {
    const group = groups[index];
    const [label, waker] = describe(group) ?? [];
    if (label === undefined) return [];
    /** @type {Scope} */
    const scope = { label, has: (row) => ofRows[row] === index };
    return () => [
      withMargin(times[index], tree.margins.of(members[index])),
      (group.is_estimate ? "~" : "") + group.count.toLocaleString("en"),
      duration(1000 * group.p99_us),
      duration(1000 * group.max_us),
      "peer" in group && group.peer ? `${group.kind} ${group.peer}` : group.kind,
      group.comm,
      button(label, "link", () => showStacks(scope, "off-cpu")),
      waker ? button(waker, "link", () => showStacks(scope, hasCauses ? "causes" : "wakers")) : "",
    ];
  });
  const notes = isWhole
    ? []
    : ["Count, p99, max and the last column are those of the whole recording."];
  return {
    headings: [">Waited", ">Count", ">p99", ">Max", "Kind", "Process", ...headings],
    rows,
    notes,
  };
}

/**
 * @param {Selection} selection
 * @param {(process: (typeof data.processes)[number]) => string} labelOf
 * @param {string} heading
 * @returns {Table}
 */
function groupTable({ tree, showStacks }, labelOf, heading) {
  const labels = data.processes.map(labelOf);
  const groups = new Map(labels.map((label) => [label, [0, 0, 0, 0]]));
  const ofProcesses = labels.map((label) => groups.get(label) ?? []);
  tree.weights.forEach((ns, row) => {
    const state = data.rows.state[row];
    if (state <= IDLE) ofProcesses[data.rows.process[row]][state] += ns;
  });
  /** @type {(times: number[]) => number} */
  const busy = (times) => times[RUNNING] + times[RUNNABLE] + times[BLOCKED];
  const active = [...groups].filter(([, times]) => busy(times) + times[IDLE] > 0);
  active.sort(([, a], [, b]) => busy(b) - busy(a));
  const rows = active.map(([label, times]) => () => [
    ...times.map((ns, state) => (state === RUNNING || hasWaits ? duration(ns) : "-")),
    button(label, "link", () =>
      showStacks({ label, has: (row) => labels[data.rows.process[row]] === label }),
    ),
  ]);
  return { headings: [">Running", ">Runnable", ">Blocked", ">Idle", heading], rows, notes: [] };
}

/** @param {(typeof data.stalls)[number]} stall */
function becauseOf({ cause, wait_us, ended_by }) {
  if (!cause) return ended_by;
  const percent = Math.round((100 * cause.wait_us) / wait_us);
  return percent < 100 ? `${cause.text} (${percent}%)` : cause.text;
}

/** @type {Record<TimeTableName, (selection: Selection) => Table>} */
export const TABLES = {
  functions: functionTable,
  stalls: (selection) =>
    waitTable(
      selection,
      data.stalls,
      data.rows.stall,
      (it) => (it.is_idle && !selection.showsIdle ? null : [it.place, becauseOf(it)]),
      ["Where", hasCauses ? "Because of" : "Woken by"],
    ),
  locks: (selection) => {
    const table = waitTable(
      selection,
      data.locks,
      data.rows.lock,
      (it) => [it.name, (it.holders[0] ?? it.releasers[0])?.place],
      ["Lock", hasCauses ? "Held by" : "Released by"],
    );
    return { ...table, notes: [...table.notes, ...data.notes] };
  },
  processes: (selection) => groupTable(selection, ({ pid, comm }) => `${comm} (${pid})`, "Process"),
  containers: (selection) => groupTable(selection, ({ container }) => container, "Container"),
};

const ROWS_AT_ONCE = 50;

/**
 * @param {Table} table
 * @param {HTMLTableElement} element
 * @param {HTMLElement} footer
 */
export function showTable({ headings, rows, notes }, element, footer) {
  /** @type {(tag: "th" | "td", cells: Cells) => HTMLElement} */
  const line = (tag, cells) =>
    make(
      "tr",
      "",
      ...cells.map((cell, at) => make(tag, headings[at].startsWith(">") ? "figure" : "", cell)),
    );
  const body = make("tbody", "");
  const showMore = () => {
    const next = rows.slice(body.rows.length, body.rows.length + ROWS_AT_ONCE);
    body.append(...next.map((cells) => line("td", cells())));
    more.textContent = `Show more of ${rows.length.toLocaleString("en")}`;
    more.hidden = body.rows.length === rows.length;
  };
  const more = button("", "", showMore);
  showMore();
  element.replaceChildren(
    make(
      "thead",
      "",
      line(
        "th",
        headings.map((it) => it.replace(">", "")),
      ),
    ),
    body,
  );
  footer.replaceChildren(more, rows.length === 0 ? " There are none. " : " ", notes.join(" "));
}
