// Splitting waits' time among their chains. It follows `src/model/causes/mod.rs`.

/** @import { Range } from "../data.d.ts" */

import { addTo, offsets } from "./groups.js";
import { endOf, report, waits } from "./recording.js";

/** Each wait gets its share of each chain of a pool that has no more. A larger pool's are dealt out. */
const MOST_SHARED = 4;

const { chains, pools, shares, steps } = report;
const firstShares = offsets(pools.shares);
const poolTotals = Float64Array.from(pools.shares, (_, pool) => {
  let total = 0;
  for (let at = firstShares[pool]; at < firstShares[pool + 1]; at++) total += shares.weight[at];
  return total;
});

/** @typedef {(wait: number, chain: number, ns: number, sampleWeight: number, from: number, to: number) => void} TakePart */

/** @param {number} chain */
export function lastStep(chain) {
  return chains.steps[chain].at(-1);
}

/**
 * Whether its chains are its own, and not those of waits like it.
 * @param {number} wait
 */
export function hasOwnChains(wait) {
  return waits.source[wait] >= 0 || pools.isSingle[~waits.source[wait]];
}

/**
 * Each wait's parts sum to its weight.
 * @param {Iterable<number>} some In order.
 * @param {(wait: number) => number} weigh
 * @param {Range} range
 * @param {TakePart} take
 */
export function splitByCause(some, weigh, range, take) {
  /** @type {Map<number, Deal>} */
  const deals = new Map();
  for (const wait of some) {
    const pool = ~waits.source[wait];
    if (pool < 0 || pools.isSingle[pool]) continue;
    const deal = deals.get(pool) ?? new Deal(pool);
    deal.total += weigh(wait);
    deals.set(pool, deal);
  }
  for (const wait of some) {
    const pool = ~waits.source[wait];
    const ns = weigh(wait);
    const from = Math.max(waits.start[wait], range[0]);
    const to = Math.min(endOf(wait), range[1]);
    if (pool < 0) {
      take(wait, waits.source[wait], ns, 0, from, to);
      continue;
    }
    const deal = deals.get(pool);
    const isExact = !deal && pools.shares[pool] === 1;
    const sampleWeight = isExact ? 0 : (deal?.total ?? ns) / Math.max(pools.samples[pool], 1);
    /** @type {(chain: number, part: number, start?: number, end?: number) => void} */
    const give = (chain, part, start = from, end = to) => {
      // What runs is known only by the clock's samples.
      const isRunning = steps.kind[lastStep(chain) ?? -1] === null;
      if (part >= 0.5)
        take(wait, chain, part, Math.max(sampleWeight, isRunning ? report.period : 0), start, end);
    };
    if (!deal) tile(pool, wait, ns, from, to, give);
    else if (pools.shares[pool] <= MOST_SHARED) shareOut(pool, ns, give);
    else deal.next(ns, give);
  }
}

/**
 * The time of some waits by its chains. How a pool is dealt out makes no difference to that.
 * @param {Iterable<number>} some
 * @param {(wait: number) => number} weigh
 * @param {Range} range
 */
export function weighChains(some, weigh, range) {
  /** @type {Map<number, number>[]} */
  const [byChain, byPool] = [new Map(), new Map()];
  const own = [];
  for (const wait of some) {
    if (hasOwnChains(wait)) own.push(wait);
    else addTo(byPool, ~waits.source[wait], weigh(wait));
  }
  splitByCause(own, weigh, range, (_, chain, ns) => addTo(byChain, chain, ns));
  for (const [pool, ns] of byPool) shareOut(pool, ns, (chain, part) => addTo(byChain, chain, part));
  return byChain;
}

/**
 * @param {number} pool
 * @param {number} ns
 * @param {(chain: number, ns: number) => void} give
 */
function shareOut(pool, ns, give) {
  for (let at = firstShares[pool]; at < firstShares[pool + 1]; at++) {
    give(shares.chain[at], (ns * shares.weight[at]) / poolTotals[pool]);
  }
}

/**
 * Lays a single wait's chains over its time, and gives what lies between `from` and `to`.
 * @param {number} pool
 * @param {number} wait
 * @param {number} ns
 * @param {number} from
 * @param {number} to
 * @param {(chain: number, ns: number, start: number, end: number) => void} give
 */
function tile(pool, wait, ns, from, to, give) {
  const scale = (endOf(wait) - waits.start[wait]) / poolTotals[pool];
  for (let at = firstShares[pool], time = waits.start[wait]; at < firstShares[pool + 1]; at++) {
    const start = Math.max(time, from);
    time += shares.weight[at] * scale;
    const end = Math.min(time, to);
    if (start < end) give(shares.chain[at], (ns * (end - start)) / (to - from), start, end);
  }
}

/** The waits and a pool's chains lie end to end, side by side, and each wait gets those beside it. */
class Deal {
  total = 0;
  dealt = 0;
  /** The pool's own weight before the share at `at`. */
  before = 0;

  /** @param {number} pool */
  constructor(pool) {
    this.pool = pool;
    this.at = firstShares[pool];
  }

  /**
   * @param {number} ns
   * @param {(chain: number, ns: number) => void} give
   */
  next(ns, give) {
    const end = this.dealt + ns;
    for (; this.at < firstShares[this.pool + 1]; this.at++) {
      const after = this.before + shares.weight[this.at];
      const reach = (this.total * after) / poolTotals[this.pool];
      const until = Math.max(Math.min(reach, end), this.dealt);
      give(shares.chain[this.at], until - this.dealt);
      this.dealt = until;
      if (reach > end) break;
      this.before = after;
    }
  }
}
