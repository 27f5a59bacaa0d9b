// How far a sum of rows may be from the truth, at 95%. It follows `src/model/margin.rs`.

import { data, duration, RUNNING, rowCount, sliceCount, timeOf, weightsIn } from "./model.js";

const DEVIATIONS = 1.96;
const UNSEEN_LENDERS = 2;

/** By row. Each is 0, and a site is -1, where it doesn't apply. */
const [sampleNs, lengthNs, spanNs, borrowedNs] = [0, 0, 0, 0].map(() => new Float64Array(rowCount));
const siteOf = new Int32Array(rowCount).fill(-1);
for (const [row, site, figures] of data.estimates.rows) {
  siteOf[row] = site ?? -1;
  [sampleNs[row], lengthNs[row], spanNs[row], borrowedNs[row]] = figures;
}
data.rows.state.forEach((state, row) => {
  if (state === RUNNING && !data.isFolded) sampleNs[row] = data.sampleNs;
});

/** @param {Float64Array} weights */
function bySite(weights) {
  const sums = new Float64Array(data.estimates.sites.length);
  for (const [row, site] of data.estimates.rows) if (site !== null) sums[site] += weights[row];
  return sums;
}
const wholeSites = bySite(weightsIn([0, sliceCount]));

/**
 * The variance for each nanosecond of a row's weight, from sampling and from cutting its sums.
 * @param {number} row
 * @param {[number, number]} range
 */
export function variancePerNs(row, [from, to]) {
  const rangeNs = timeOf(to) - timeOf(from);
  const cuts = Number(from > 0) + Number(to < sliceCount);
  const cutPart = Math.min(1, (cuts * spanNs[row]) / (2 * rangeNs || 1));
  return sampleNs[row] + lengthNs[row] * cutPart;
}

/** @param {number} variance */
export function marginOf(variance) {
  return DEVIATIONS * Math.sqrt(variance);
}

export class Margins {
  /**
   * @param {Float64Array} weights By row.
   * @param {[number, number]} range The slices that they are of.
   */
  constructor(weights, range) {
    this.weights = weights;
    this.range = range;
    // The filters may have left out some of a site's rows, so its total comes with the data.
    this.siteTotals = bySite(weights).map(
      (ns, site) => (data.estimates.sites[site][0] * ns) / wholeSites[site],
    );
  }

  /**
   * @param {number[]} rows
   * @param {boolean} dependsOnStacks
   */
  of(rows, dependsOnStacks = true) {
    let [variance, mostNs] = [0, 0];
    /** @type {Map<number, [ns: number, variance: number]>} */
    const splits = new Map();
    for (const row of rows) {
      const [ns, each] = [this.weights[row], variancePerNs(row, this.range)];
      variance += ns * each;
      mostNs += each > 0 ? ns : 0;
      if (!dependsOnStacks || siteOf[row] < 0 || ns === 0) continue;
      const [soFarNs, soFar] = splits.get(siteOf[row]) ?? [0, 0];
      splits.set(siteOf[row], [soFarNs + ns, soFar + ns * borrowedNs[row]]);
    }
    for (const [site, [ns, inside]] of splits) {
      const [totalNs, lenderNs] = [this.siteTotals[site], data.estimates.sites[site][1]];
      const [part, unseen] = [Math.min(ns / totalNs, 1), UNSEEN_LENDERS * lenderNs ** 2];
      const outside = Math.max(totalNs * lenderNs - inside, 0);
      variance += (1 - part) ** 2 * (inside + unseen) + part ** 2 * (outside + unseen);
      mostNs += Math.max(ns, totalNs - ns);
    }
    return Math.min(marginOf(variance), mostNs);
  }
}

/**
 * "41.0 ±2.3 s", or just the time where its margin is too small for its last digit.
 * @param {number} ns
 * @param {number} marginNs
 */
export function withMargin(ns, marginNs) {
  const [value, unit] = duration(ns).split(" ");
  const unitNs = { s: 1e9, ms: 1e6, µs: 1e3 }[unit] ?? 1;
  const margin = (marginNs / unitNs).toFixed(value.split(".")[1]?.length ?? 0);
  return unit && Number(margin) > 0 ? `${value} ±${margin} ${unit}` : duration(ns);
}
