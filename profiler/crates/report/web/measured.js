// The tables of page faults, lifetimes and timed calls. They are of the whole recording.

/** @import { Calls, Lengths, MeasuredTableName, PartialFigures, Segment, View } from "./data.d.ts" */
/** @import { Cells, Selection, Table } from "./tables.js" */
import { button, make } from "./dom.js";
import { data, duration, frames, rowStarts, share, size } from "./model.js";
import { functionName } from "./tables.js";

/**
 * Leads to the stacks that have the function.
 * @param {Selection} selection
 * @param {string} label
 * @param {View} view
 */
function linkTo({ showStacks }, label, view) {
  return button(label, "link", () => {
    const same = data.names.map(([text], name) => text === label || functionName(name) === label);
    /** @type {(row: number) => boolean} */
    const has = (row) => frames.subarray(rowStarts[row], rowStarts[row + 1]).some((it) => same[it]);
    showStacks({ label, has }, view);
  });
}

/** @type {(partial: PartialFigures | undefined) => string[]} */
export const partialNotes = (partial) =>
  partial ? [`Partial figures: ${partial.explanation}.`] : [];

/** @param {Lengths} it */
function lengthCells(it) {
  return [it.p50_ns, it.p99_ns, it.max_ns].map((ns) => (ns === null ? "-" : duration(ns)));
}

/**
 * A segment from its start to its end: the darker a part, the more faults it had.
 * @param {Segment} segment
 */
function picture({ spread, bytes }) {
  const most = Math.max(...spread, 1);
  const parts = spread.map((faults, nth) => {
    const part = make("span", "");
    part.style.opacity = String(faults === 0 ? 0 : 0.25 + (0.75 * faults) / most);
    part.title = `${faults.toLocaleString("en")} from ${size((bytes * nth) / spread.length)} on`;
    return part;
  });
  const strip = make("div", "pages", ...parts);
  strip.role = "img";
  strip.ariaLabel = `Faults in ${spread.filter(Boolean).length} of its ${spread.length} parts`;
  return strip;
}

/** @type {(selection: Selection) => Table} */
function segmentTable(selection) {
  const rows = (data.addressSpace?.segments ?? []).map((it) => () => [
    it.faults.toLocaleString("en"),
    it.major_faults.toLocaleString("en"),
    size(it.bytes),
    it.start,
    picture(it),
    it.name,
    `${it.comm} (${it.pid})`,
    linkTo(selection, it.place, "faults"),
  ]);
  const headings = [">Faults", ">Major", ">Size", ">Start", "Pages", "Segment", "Process"];
  return { headings: [...headings, "Mostly by"], rows, notes: [] };
}

/** @type {(selection: Selection) => Table} */
function lifetimeTable(selection) {
  const { sites = [], partial } = data.lifetimes ?? {};
  const mark = partial ? "≥" : "";
  const rows = sites.map((it) => () => [
    mark + size(it.bytes),
    mark + (it.is_estimate ? "~" : "") + it.blocks.toLocaleString("en"),
    it.bytes > it.unknown_bytes ? share(it.unfreed_bytes, it.bytes - it.unknown_bytes) : "-",
    ...lengthCells(it),
    it.comm,
    linkTo(selection, it.place, "alloc"),
  ]);
  const notes = (data.lifetimes?.collected_heaps ?? []).map((it) => {
    const survived = share(it.generations[0].survived_bytes, it.allocated_bytes);
    return `${survived} of the ${size(it.allocated_bytes)} of objects of ${it.comm} survived a collection.`;
  });
  notes.unshift(...partialNotes(partial));
  const unknown = sites.reduce((sum, it) => sum + it.unknown_bytes, 0);
  if (unknown > 0) {
    notes.push(`"Not freed" leaves out ${size(unknown)} whose release could not have been seen.`);
  }
  const headings = [">Allocated", ">Blocks", ">Not freed", ">p50", ">p99", ">Max", "Process"];
  return { headings: [...headings, "Site"], rows, notes };
}

/** @type {(selection: Selection) => Table} */
function timerTable(selection) {
  const mark = data.timers?.partial ? "≥" : "";
  /** @type {(it: Calls, isCaller: boolean) => () => Cells} */
  const row = (it, isCaller) => () => [
    mark + it.calls.toLocaleString("en"),
    it.unfinished_calls.toLocaleString("en"),
    mark + duration(1000 * it.total_us),
    it.cpu_us === null ? "-" : mark + duration(1000 * it.cpu_us),
    ...lengthCells(it),
    duration(1000 * it.probe_us),
    make(
      "span",
      isCaller ? "caller" : "",
      isCaller ? "from " : "",
      linkTo(selection, it.name, "timers"),
    ),
  ];
  const rows = (data.timers?.functions ?? []).flatMap((it) => [
    row(it, false),
    ...it.callers.map((caller) => row(caller, true)),
  ]);
  const notes = (data.timers?.untimed ?? []).map((it) => `${it.name}: ${it.explanation}.`);
  notes.unshift(...partialNotes(data.timers?.partial));
  const headings = [">Calls", ">Unfinished", ">Total", ">On the CPU", ">p50", ">p99", ">Max"];
  return { headings: [...headings, ">Probe overhead", "Function"], rows, notes };
}

/** @type {(table: (selection: Selection) => Table) => (selection: Selection) => Table} */
const ofTheWhole = (table) => (selection) => {
  const { notes, ...rest } = table(selection);
  const more = selection.isWhole ? [] : ["These are the figures of the whole recording."];
  return { ...rest, notes: [...notes, ...more] };
};

/** @type {Record<MeasuredTableName, (selection: Selection) => Table>} */
export const MEASURED_TABLES = {
  "address space": ofTheWhole(segmentTable),
  lifetimes: ofTheWhole(lifetimeTable),
  timers: ofTheWhole(timerTable),
};

/** @type {[MeasuredTableName, object | null][]} */
const contents = [
  ["address space", data.addressSpace],
  ["lifetimes", data.lifetimes],
  ["timers", data.timers],
];
export const measuredTableNames = contents.filter(([, it]) => it).map(([name]) => name);
