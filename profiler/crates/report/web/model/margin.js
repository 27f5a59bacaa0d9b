// How far a sum of weights may be from the truth, at 95%. It follows `src/model/margin.rs`.

import { waits, weightOf } from "./recording.js";

const DEVIATIONS = 1.96;
const UNSEEN_LENDERS = 2;

/** @param {number} variance */
export function marginOf(variance) {
  return DEVIATIONS * Math.sqrt(variance);
}

/**
 * The variance for each nanosecond of its weight: about what one sample stands for.
 * @param {number} wait
 */
export function sampleWeightOf(wait) {
  const ofSingle = Math.max(0, waits.sampledWeight[wait] - waits.length[wait]);
  const own = waits.span[wait] === 0 ? ofSingle : waits.sampleWeight[wait];
  return own + (waits.scale[wait] - 1) * weightOf(wait);
}

/**
 * The variance that comes from taking a part of a sum.
 * @param {number} wait
 * @param {number} ns The part.
 */
export function cutVariance(wait, ns) {
  const whole = weightOf(wait) * waits.scale[wait];
  return (ns * Math.min(waits.length[wait], waits.span[wait]) * (whole - ns)) / whole;
}

/** Weights with their errors, by a number. Each has borrowed from one site at most. */
export class Sums {
  /** @param {number} count */
  constructor(count) {
    const zeros = () => /** @type {number[]} */ (new Array(count).fill(0));
    this.ns = zeros();
    this.variance = zeros();
    /** The weight that the variance is about. */
    this.uncertain = zeros();
    /** The variance of its site's split. */
    this.borrowed = zeros();
  }

  /**
   * @param {Sums} [other] Where the new one starts from.
   * @param {number} [key]
   */
  push(other, key = 0) {
    this.variance.push(other?.variance[key] ?? 0);
    this.uncertain.push(other?.uncertain[key] ?? 0);
    this.borrowed.push(other?.borrowed[key] ?? 0);
    return this.ns.push(other?.ns[key] ?? 0) - 1;
  }

  /**
   * @param {number} key
   * @param {number} ns
   * @param {number} sampleWeight
   * @param {number} borrowed
   */
  add(key, ns, sampleWeight, borrowed) {
    this.ns[key] += ns;
    this.variance[key] += ns * sampleWeight;
    this.uncertain[key] += sampleWeight > 0 ? ns : 0;
    this.borrowed[key] += ns * borrowed;
  }

  /**
   * @param {number} key
   * @param {number} wait
   * @param {number} ns The part of its weight that is in the sum.
   */
  addWait(key, wait, ns) {
    const sampleWeight = sampleWeightOf(wait);
    const rest = weightOf(wait) * waits.scale[wait] - ns;
    this.add(key, ns, sampleWeight, waits.borrowed[wait]);
    if (waits.span[wait] === 0 || rest < 1) return;
    this.variance[key] += cutVariance(wait, ns);
    this.uncertain[key] += Math.max(ns, rest) - (sampleWeight > 0 ? ns : 0);
  }

  /**
   * @param {Iterable<number>} keys
   * @param {(key: number) => number | null} siteOf Null where the sum is the same for all of its stacks.
   * @param {Sums} sites Each one's total.
   */
  margin(keys, siteOf, sites) {
    let [variance, most] = [0, 0];
    /** @type {Map<number, [ns: number, variance: number]>} */
    const splits = new Map();
    for (const key of keys) {
      variance += this.variance[key];
      most += this.uncertain[key];
      const site = siteOf(key);
      if (site === null) continue;
      const [ns, inside] = splits.get(site) ?? [0, 0];
      splits.set(site, [ns + this.ns[key], inside + this.borrowed[key]]);
    }
    for (const [site, [ns, inside]] of splits) {
      const [total, all] = [sites.ns[site], sites.borrowed[site]];
      const [part, unseen] = [Math.min(ns / total, 1), UNSEEN_LENDERS * (all / total) ** 2];
      variance +=
        (1 - part) ** 2 * (inside + unseen) + part ** 2 * (Math.max(all - inside, 0) + unseen);
      most += Math.max(ns, total - ns);
    }
    return Math.min(marginOf(variance), most);
  }
}
