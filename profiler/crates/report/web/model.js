// The recording: each row's frames, and its weight in any range of slices.

/** @import { Data, View } from "./data.d.ts" */

import { find } from "./dom.js";

/** @type {Data} */
export const data = JSON.parse(find("#data", HTMLScriptElement).text);
export const rowCount = data.rows.path.length;
export const sliceCount = data.slices;
export const hasWaits = !data.isFolded && data.views.includes("wakers");
export const WAIT_VIEWS = ["off-cpu", "wall", "wakers", "causes"];
export const [RUNNING, RUNNABLE, BLOCKED, IDLE, CAUSE, IDLE_CAUSE, MEASURED] = [
  0, 1, 2, 3, 4, 5, 6,
];

/** All rows' frames, root first. A row's own end at `wakerStarts`, and its waker's at the next row. */
export const { frames, rowStarts, wakerStarts } = flatten();

function flatten() {
  const { back, name } = data.tree;
  const depths = new Int32Array(back.length + 1);
  back.forEach((steps, index) => {
    depths[index + 1] = depths[index + 1 - steps] + 1;
  });
  const [rowStarts, wakerStarts] = [new Int32Array(rowCount + 1), new Int32Array(rowCount)];
  for (let row = 0; row < rowCount; row++) {
    wakerStarts[row] = rowStarts[row] + depths[data.rows.path[row]];
    rowStarts[row + 1] = wakerStarts[row] + depths[data.rows.waker[row]];
  }
  const frames = new Int32Array(rowStarts[rowCount]);
  /** @type {(leaf: number, end: number) => void} */
  const write = (leaf, end) => {
    for (let node = leaf, at = end; node > 0; node -= back[node - 1]) frames[--at] = name[node - 1];
  };
  for (let row = 0; row < rowCount; row++) {
    write(data.rows.path[row], wakerStarts[row]);
    write(data.rows.waker[row], rowStarts[row + 1]);
  }
  return { frames, rowStarts, wakerStarts };
}

/** @param {(row: number, first: number, end: number, each: number) => void} take */
export function forEachRun(take) {
  const { runs, weights } = data.rows;
  for (let row = 0, at = 0; row < rowCount; row++) {
    for (const end = at + 3 * runs[row]; at < end; at += 3) {
      take(row, weights[at], weights[at] + weights[at + 1], weights[at + 2]);
    }
  }
}

/**
 * By row.
 * @param {[number, number]} range The first slice, and the one after the last.
 */
export function weightsIn([from, to]) {
  const weights = new Float64Array(rowCount);
  forEachRun((row, first, end, each) => {
    weights[row] += each * Math.max(0, Math.min(end, to) - Math.max(first, from));
  });
  return weights;
}

/**
 * @param {number} row
 * @param {View} view
 */
export function isInView(row, view) {
  if (data.isFolded) return true;
  const state = data.rows.state[row];
  if (state >= MEASURED) return data.measured[state - MEASURED].view === view;
  if (state >= CAUSE) return view === "causes";
  if (view === "causes") return data.rows.waker[row] === 0;
  if (view === "wall") return true;
  if (view === "wakers") return data.rows.waker[row] !== 0;
  return view === (state === RUNNING ? "cpu" : "off-cpu");
}

/** @param {number} slice */
export function timeOf(slice) {
  return slice < sliceCount ? data.startNs + slice * data.stepNs : data.endNs;
}

/**
 * As `--from` takes it.
 * @param {number} slice
 */
export function formatTime(slice) {
  return data.dates[slice] ?? `${Number((timeOf(slice) / 1e9).toFixed(3))}s`;
}

/** @param {number} ns */
export function duration(ns) {
  if (ns === 0) return "0";
  if (ns < 999.5) return `${Math.round(ns)} ns`;
  const [value, unit] =
    ns < 999_500 ? [ns / 1e3, "µs"] : ns < 999_500_000 ? [ns / 1e6, "ms"] : [ns / 1e9, "s"];
  return `${value.toFixed(Number(value < 99.95) + Number(value < 9.995))} ${unit}`;
}

/** @param {number} bytes */
export function size(bytes) {
  if (bytes < 1000) return `${Math.round(bytes)} B`;
  const power = bytes < 999_950 ? 1 : bytes < 999_950_000 ? 2 : 3;
  return `${(bytes / 1000 ** power).toFixed(1)} ${"kMG"[power - 1]}B`;
}

/**
 * @param {number} ns
 * @param {View} view
 */
export function amount(ns, view) {
  const quantity = data.measured.find((it) => it.view === view)?.quantity;
  if (quantity === "bytes") return size(ns / 1000);
  if (quantity === "events") return (ns / 1000).toLocaleString("en");
  if (view !== "cpu" || data.sampleNs === 0) return duration(ns);
  const count = (ns / data.sampleNs).toLocaleString("en", {
    maximumFractionDigits: data.isFolded ? 6 : 0,
  });
  return `${count} ${count === "1" ? "sample" : "samples"}`;
}

/**
 * Only the whole reads as 100%.
 * @param {number} part
 * @param {number} whole
 */
export function share(part, whole) {
  const percent = whole > 0 ? (100 * part) / whole : 0;
  return `${(part < whole ? Math.min(percent, 99.9) : percent).toFixed(1)}%`;
}

/**
 * With the flame graph conventions' suffixes.
 * @param {number} name
 */
export function frameText(name) {
  const [text, kind] = data.names[name];
  return text + ({ kernel: "_[k]", inlined: "_[i]", jit: "_[j]" }[String(kind)] ?? "");
}

/** @param {number} name */
export function isWait(name) {
  return name >= 0 && data.names[name][1] === "label" && data.names[name][0].startsWith("[wait:");
}
