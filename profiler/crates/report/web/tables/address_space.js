// Page faults by segment. It follows `src/views/address_space.rs`.

/** @import { Selection } from "../model/selection.js" */
/** @import { Column } from "../page/table.js" */
/** @import { TableView } from "./columns.js" */

import { heaviest, sum, sumsBy } from "../model/groups.js";
import { report, sourceNamed, threads } from "../model/recording.js";
import { memoized, textOf } from "../page/data.js";
import { make } from "../page/dom.js";
import { size, thousands } from "../page/format.js";
import { section } from "../page/table.js";
import { figure, isPicked, pick } from "./columns.js";
import { processLabel } from "./processes.js";

const PARTS = 128;
const { faults, segments } = report;
const source = sourceNamed("faults");
const { thread, weight, scale } = source.events;

/** @type {(fault: number) => number} */
const countOf = (fault) => (scale[fault] * weight[fault]) / 1000;

/**
 * A mapping grows, shrinks and is split, so those that ever touched are one.
 * @param {number[]} all Faults in one process's segments of one name.
 */
function joined(all) {
  /** @type {{ first: number, end: number, own: number[] }[]} */
  const found = [];
  for (const fault of all.sort(
    (a, b) => segments.first[faults.segment[a]] - segments.first[faults.segment[b]],
  )) {
    const [first, end] = [
      segments.first[faults.segment[fault]],
      segments.end[faults.segment[fault]],
    ];
    if (first > (found.at(-1)?.end ?? -1)) found.push({ first, end: first, own: [] });
    const last = found[found.length - 1];
    last.end = Math.max(last.end, end);
    last.own.push(fault);
  }
  return found;
}

const rowsOf = memoized((/** @type {Selection} */ selection) => {
  const keyOf = (/** @type {number} */ it) =>
    `address space.${threads.pid[thread[it]]}.${threads.comm[thread[it]]}.${segments.name[faults.segment[it]]}`;
  const rows = [...Map.groupBy(selection.events(source), keyOf)].flatMap(([key, all]) =>
    joined(all).map(({ first, end, own }) => ({
      key: `${key}.${first}`,
      label: textOf(segments.name[faults.segment[own[0]]]),
      members: () => ({ source, events: new Set(own) }),
      first,
      pages: end - first,
      pageBytes: segments.pageBytes[faults.segment[own[0]]],
      own,
      faults: sum(own, countOf),
    })),
  );
  return rows.sort((a, b) => b.faults - a.faults);
});

/** @typedef {ReturnType<typeof rowsOf>[number]} Row */

/**
 * A segment from its start to its end: the darker a part, the more faults it had.
 * @param {Row} row
 */
function picture({ first, pages, pageBytes, own }) {
  const spread = new Array(Math.min(pages, PARTS)).fill(0);
  const bound = (/** @type {number} */ part) => Math.floor((pages * part) / spread.length);
  for (const fault of own) {
    const start = segments.first[faults.segment[fault]] + faults.page[fault] - first;
    const end = start + weight[fault] / 1000;
    for (
      let part = Math.max(0, Math.floor((start * spread.length) / pages));
      part < spread.length && bound(part) < end;
      part++
    ) {
      spread[part] +=
        scale[fault] * Math.max(0, Math.min(end, bound(part + 1)) - Math.max(start, bound(part)));
    }
  }
  const most = Math.max(...spread, 1);
  const parts = spread.map((count, nth) => {
    const part = make("span", "");
    part.style.opacity = String(count === 0 ? 0 : 0.25 + (0.75 * count) / most);
    part.title = `${thousands(count)} from ${size(bound(nth) * pageBytes)} on`;
    return part;
  });
  const strip = make("div", "pages", ...parts);
  strip.role = "img";
  strip.ariaLabel = `Faults in ${spread.filter(Boolean).length} of its ${spread.length} parts`;
  return strip;
}

/** @type {Column<Row>[]} */
const columns = [
  figure("Faults", (it) => it.faults, thousands),
  figure(
    "Major",
    (it) => sum(it.own, (fault) => (faults.isMajor[fault] ? countOf(fault) : 0)),
    thousands,
  ),
  figure("Size", (it) => it.pages * it.pageBytes, size),
  figure(
    "Start",
    (it) => it.first * it.pageBytes,
    (_, it) => `0x${(BigInt(it.first) * BigInt(it.pageBytes)).toString(16)}`,
  ),
  { ...figure("Pages", (/** @type {Row} */ it) => it.faults / it.pages), picture },
  { heading: "Segment", text: (it) => it.label, link: (it) => pick(it, "faults") },
  { heading: "Process", text: (it) => processLabel(thread[it.own[0]]) },
  {
    heading: "Mostly by",
    text: (it) =>
      heaviest(
        sumsBy(it.own, (fault) => textOf(faults.place[fault]), countOf),
        "last",
      )?.[0] ?? "",
    link: (it) => pick(it, "faults"),
  },
];

/** @type {TableView} */
export const ADDRESS_SPACE = {
  name: "address space",
  rowViews: ["faults"],
  rows: (selection) => rowsOf(selection),
  sections: ({ selection }) => [section({ columns, rows: rowsOf(selection), isChosen: isPicked })],
};
