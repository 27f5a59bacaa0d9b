// How long each site's blocks lived. It follows `src/views/lifetimes.rs`.

/** @import { Selection } from "../model/selection.js" */
/** @import { Column } from "../page/table.js" */
/** @import { TableView } from "./columns.js" */

import { sum } from "../model/groups.js";
import { percentile } from "../model/percentile.js";
import { isInRange, report, sourceNamed, threads } from "../model/recording.js";
import { memoized, textOf } from "../page/data.js";
import { share, size, thousands } from "../page/format.js";
import { section } from "../page/table.js";
import { figure, isPicked, partialOf, pick } from "./columns.js";

const { allocations, collections } = report;
const source = sourceNamed("allocations");
const { thread, weight, sampleWeight, scale } = source.events;

const rowsOf = memoized((/** @type {Selection} */ selection) => {
  const { left, unknown, lifetimes } = selection.fates();
  const followed = selection.events(source).filter((it) => allocations.isFollowed[it]);
  const keyOf = (/** @type {number} */ it) =>
    `lifetimes.${threads.comm[thread[it]]}.${allocations.place[it]}`;
  const standsFor = (/** @type {number} */ it) =>
    scale[it] * (sampleWeight[it] > 0 ? weight[it] / 1000 / Math.max(allocations.bytes[it], 1) : 1);
  const rows = [...Map.groupBy(followed, keyOf)].map(([key, blocks]) => {
    const bytes = (/** @type {(block: number) => number} */ of) =>
      sum(blocks, (it) => scale[it] * of(it)) / 1000;
    const freed = blocks.filter((it) => left[it] === 0 && unknown[it] === 0);
    const [lengths, counts] = [freed.map((it) => lifetimes[it]), freed.map(standsFor)];
    return {
      key,
      label: textOf(allocations.place[blocks[0]]),
      members: () => ({ source, events: new Set(blocks) }),
      comm: textOf(threads.comm[thread[blocks[0]]]),
      bytes: bytes((it) => weight[it]),
      unfreed: bytes((it) => left[it]),
      unknown: bytes((it) => Math.min(unknown[it], weight[it])),
      blocks: Math.round(sum(blocks, standsFor)),
      isEstimate: blocks.some((it) => sampleWeight[it] > 0 || scale[it] > 1),
      p50: percentile(lengths, counts, 50),
      p99: percentile(lengths, counts, 99),
      max: lengths.length > 0 ? lengths.reduce((a, b) => Math.max(a, b)) : null,
    };
  });
  return rows.sort((a, b) => b.bytes - a.bytes);
});

/** @typedef {ReturnType<typeof rowsOf>[number]} Row */

/**
 * A sentence for each garbage-collected heap.
 * @param {Selection} selection
 */
function survivors(selection) {
  const keyOf = (/** @type {number} */ it) => `${textOf(threads.comm[it])} (${threads.pid[it]})`;
  const objects = selection.events(source).filter((it) => allocations.bytes[it] === 0);
  return [...Map.groupBy(objects, (it) => keyOf(thread[it]))].map(([process, own]) => {
    const bytes = sum(own, (it) => scale[it] * weight[it]) / 1000;
    const isOurs = (/** @type {number} */ it) =>
      keyOf(collections.thread[it]) === process && isInRange(collections.time[it], selection.range);
    const survived = sum(
      [...collections.time.keys()].filter(isOurs),
      (it) => collections.survived[it],
    );
    return `${share(survived, bytes)} of the ${size(bytes)} of objects of ${process} survived a collection.`;
  });
}

const { notes, mark } = partialOf("unfreed");
/** @type {Column<Row>[]} */
const columns = [
  figure(
    "Allocated",
    (it) => it.bytes,
    (bytes) => mark + size(bytes),
  ),
  figure(
    "Blocks",
    (it) => it.blocks,
    (count, it) => mark + (it.isEstimate ? "~" : "") + thousands(count),
  ),
  {
    ...figure(
      "Not freed",
      (/** @type {Row} */ it) => (it.bytes > it.unknown ? it.unfreed : null),
      (bytes, it) => `${size(bytes)}, ${share(bytes, it.bytes - it.unknown)}`,
    ),
    link: (it) => (it.unfreed > 0 ? pick(it, "unfreed") : null),
  },
  figure("p50", (it) => it.p50),
  figure("p99", (it) => it.p99),
  figure("Max", (it) => it.max),
  { heading: "Process", text: (it) => it.comm },
  { heading: "Site", text: (it) => it.label, link: (it) => pick(it, "alloc") },
];

/** @type {TableView} */
export const LIFETIMES = {
  name: "lifetimes",
  rowViews: ["alloc", "unfreed"],
  rows: (selection) => rowsOf(selection),
  sections({ selection }) {
    const rows = rowsOf(selection);
    const unknown = sum(rows, (it) => it.unknown);
    const ofUnknown =
      unknown > 0
        ? [`"Not freed" leaves out ${size(unknown)} whose release could not have been seen.`]
        : [];
    // What survives a collection is not known by thread or by stack.
    const ofHeaps = selection.picksStacks ? [] : survivors(selection);
    return [
      section({ columns, rows, isChosen: isPicked, notes: [...notes, ...ofUnknown, ...ofHeaps] }),
    ];
  },
};
