// Who stalled, what for and because of whom. It follows `src/views/overview/stalls.rs`.

/** @import { Selection } from "../model/selection.js" */
/** @import { Column } from "../page/table.js" */
/** @import { TableView } from "./columns.js" */

import { heaviest, sum, sumsBy } from "../model/groups.js";
import { contexts, isWhole, kindOf, report, threads, waits } from "../model/recording.js";
import { memoized, textOf } from "../page/data.js";
import { duration, withMargin } from "../page/format.js";
import { shortened } from "../page/shorten.js";
import { paragraph, section } from "../page/table.js";
import { endpoint, splitByCallers } from "./callers.js";
import { figure, isPicked, pick, withShare } from "./columns.js";
import { heaviestFirst, toCauses, WaitGroup } from "./wait_group.js";

/** Only so many of the heaviest are split by their callers. */
const MAX_SPLIT = 30;
const MAX_IDLE_PLACES = 3;
const ROWS_WITH_ADVICE = 3;

/**
 * Those that fall anywhere have no call site.
 * @param {number} context
 */
function keyOf(context) {
  const { comm, kind, place, peer, isIdle, isOfTasks } = contexts;
  const where = kindOf(context).fallsAnywhere
    ? [kindOf(context).wantsCpu ? "cpu" : kind[context]]
    : [kind[context], place[context], peer[context]];
  const who = [comm[context], ...(isOfTasks[context] ? ["tasks"] : [])];
  return ["overview", ...who, Number(isIdle[context]), ...where].join(".");
}

/**
 * @param {Selection} selection
 * @param {number[]} members
 * @param {string[]} callers Those that tell it from other rows, root first.
 */
function rowOf(selection, members, callers) {
  const [first] = members;
  const path = kindOf(first).fallsAnywhere ? [] : [...callers, textOf(contexts.place[first])];
  const label = `${textOf(contexts.comm[first])} ${path.join(" → ")}`.trimEnd();
  return Object.assign(
    new WaitGroup(selection, members, [keyOf(first), ...callers].join("."), label),
    { callers },
  );
}

/** @typedef {ReturnType<typeof rowOf>} Row */

/**
 * Callers are not told apart if they wait for a lock, or if all wait for the same work of another thread.
 * @param {Row} row
 */
function split(row) {
  if (row.kind.fallsAnywhere || row.kind.isLock) return [row];
  const found = splitByCallers(row.contexts, (it) => row.selection.sums.ns[it]);
  const parts = found.map(({ members, callers }) => rowOf(row.selection, members, callers));
  if (parts.length === 1 || row.peer) return parts;
  const text = parts[0].cause()?.text;
  return parts.every((it) => it.cause()?.isThread && it.cause()?.text === text) ? [row] : parts;
}

/** @param {Row[]} rows */
function withEndpoints(rows) {
  const typical = (/** @type {Row} */ { waits: all, selection: { waitWeights } }) =>
    waits.context[all().reduce((a, b) => (waitWeights[b] > waitWeights[a] ? b : a))];
  return rows.map((row) => {
    const key = keyOf(row.contexts[0]);
    if (
      !row.peer ||
      row.kind.fallsAnywhere ||
      rows.some((it) => it !== row && keyOf(it.contexts[0]) === key)
    )
      return row;
    const others = rows.filter((it) => it.comm === row.comm && !it.kind.fallsAnywhere);
    return rowOf(row.selection, row.contexts, [
      ...row.callers,
      ...endpoint(typical(row), others.map(typical)),
    ]);
  });
}

const rowsOf = memoized((/** @type {Selection} */ selection) => {
  const groups = [...Map.groupBy(selection.contexts, keyOf).values()];
  const all = /** @type {Row[]} */ (
    heaviestFirst(groups.map((members) => rowOf(selection, members, [])))
  );
  const [idle, stalled] = [true, false].map((isIdle) =>
    all.filter((it) => contexts.isIdle[it.contexts[0]] === isIdle),
  );
  const heavy = withEndpoints(stalled.slice(0, MAX_SPLIT).flatMap(split));
  return { idle, stalled: heaviestFirst([...heavy, ...stalled.slice(MAX_SPLIT)]) };
});

/**
 * The process that most of its chains lead to first, unless that is its own.
 * @param {WaitGroup} group
 */
function firstAwaited(group) {
  const own = group
    .waits()
    .reduce((least, it) => Math.min(least, threads.pid[waits.thread[it]]), Infinity);
  const commOf = (/** @type {number} */ chain) => {
    const thread = report.steps.thread[report.chains.steps[chain][0]];
    return thread === undefined || threads.pid[thread] === own ? "" : textOf(threads.comm[thread]);
  };
  return heaviest(
    sumsBy(
      group.chains(),
      ([chain]) => commOf(chain),
      ([, ns]) => ns,
    ),
    "last",
  )?.[0];
}

/** @param {WaitGroup} group */
function awaited(group) {
  const { name, fallsAnywhere } = group.kind;
  const awaited = group.isOfTasks ? group.kind.awaitedByTask : group.kind.awaited;
  const process = ["net", "poll", "pipe", "child", "select"].includes(name) && firstAwaited(group);
  const lock =
    ["mutex", "rwlock"].includes(name) && group.mostly((it) => contexts.variable[it]).text;
  return process || (!fallsAnywhere && group.peer) || (lock ? `lock ${lock}` : awaited);
}

/**
 * What most of the time ends in, or who had the CPU for it.
 * @param {WaitGroup} group
 */
function because(group) {
  if (!group.kind.wantsCpu || group.isOfTasks) return group.cause() ?? group.endedBy();
  const holders = group.timeBy((it) => contexts.holder[it]?.map(textOf).join("\0") ?? "");
  const throttled = holders.get("") ?? 0;
  holders.delete("");
  const [holder, ns] = heaviest(holders, "first") ?? ["", -1];
  if (ns < throttled) return { text: "its CPU quota", ns: throttled };
  const [comm] = holder.split("\0");
  return { text: comm === "[idle]" ? "the CPU's wake-up" : comm, ns };
}

/** @param {WaitGroup} group */
function causeText(group) {
  const { text, ns } = because(group);
  return withShare(
    text.startsWith("peer ") && text === `peer ${awaited(group)}` ? "that peer" : text,
    ns,
    group.ns,
  );
}

/**
 * @param {string} heading
 * @param {WaitGroup[]} rows
 * @param {string[]} notes
 */
function table(heading, rows, notes) {
  /** @type {Column<WaitGroup>[]} */
  const columns = [
    figure(
      heading,
      (it) => it.ns,
      (ns, it) => withMargin(ns, it.selection.margin(it.contexts, true)),
    ),
    { heading: "Who", text: (it) => it.label, link: (it) => pick(it, it.view) },
    { heading: "For", text: awaited },
    { heading: "Because of", text: causeText, link: toCauses },
  ];
  return section({ columns, rows, notes, isChosen: isPicked });
}

/** @param {WaitGroup[]} idle */
function idleNote(idle) {
  const places = [
    ...sumsBy(
      idle,
      (it) => it.label,
      (it) => it.ns,
    ),
  ].sort((a, b) => b[1] - a[1]);
  const named = places
    .slice(0, MAX_IDLE_PLACES)
    .map(([who, ns]) => `${duration(ns)} in ${shortened(who)}`);
  const rest = places.slice(MAX_IDLE_PLACES);
  const more = rest.length > 0 ? [`and ${duration(sum(rest, ([, ns]) => ns))} elsewhere`] : [];
  return places.length > 0 ? [`Taken for idle: ${[...named, ...more].join(", ")}.`] : [];
}

/** @type {TableView} */
export const OVERVIEW = {
  name: "overview",
  rows: (selection, showsIdle) => [
    ...rowsOf(selection).stalled,
    ...(showsIdle ? rowsOf(selection).idle : []),
  ],
  sections({ selection, showsIdle }) {
    const { stalled, idle } = rowsOf(selection);
    // The findings are of the whole report.
    const isAll =
      isWhole(selection.range) && !selection.picksStacks && !selection.filter.threads.includes(0);
    const advice = stalled.slice(0, ROWS_WITH_ADVICE).flatMap((it) => it.cause()?.advice || []);
    const notes = [...advice.slice(0, 1), ...(showsIdle ? [] : idleNote(idle))];
    const ofStalled =
      stalled.length > 0
        ? [table("Stalled", stalled, notes)]
        : ["No thread stalled.", ...notes].map((it) => paragraph(it, "note"));
    return [
      ...(isAll ? report.findings.map((it) => paragraph(it, "finding")) : []),
      ...ofStalled,
      ...(showsIdle && idle.length > 0 ? [table("Idle", idle, [])] : []),
    ];
  },
};
