// The one selection that every graph and table shows: what each wait and event weighs in it.

/** @import { Range, Source } from "../data.d.ts" */

import { indexBy } from "./groups.js";
import { Sums } from "./margin.js";
import { partOfEvent, waitIn } from "./placement.js";
import {
  contexts,
  isInRange,
  isWhole,
  kindOf,
  report,
  sourceNamed,
  stackOf,
  waits,
} from "./recording.js";

/**
 * @typedef {object} Filter
 * @property {Range} range
 * @property {Uint8Array} threads Whether each passes.
 * @property {Uint8Array | null} stacks The same under a focus.
 * @property {Members | null} members
 */
/**
 * What one row of a table is made of: some waits, which leave nothing else; or some measured events, which
 * leave the threads' time as it is.
 * @typedef {object} Members
 * @property {Set<number>} [contexts]
 * @property {Source} [source]
 * @property {Set<number>} [events] Of that source.
 */

const contextCount = contexts.path.length;
const siteCount = contexts.site.reduce(
  (/** @type {number} */ most, it) => Math.max(most, (it ?? -1) + 1),
  0,
);

export const waitsOfContext = indexBy(
  waits.context.length,
  (wait) => waits.context[wait],
  contextCount,
);

export class Selection {
  /** By wait: its weight, if its thread passes. Whether it is shown depends on its context. */
  waitWeights = new Float64Array(waits.context.length);
  /** The same by context. */
  sums = new Sums(contextCount);
  /** The same by site. */
  sites = new Sums(siteCount);
  /** By context: whether it is in the views of its own stack. */
  isShown = new Uint8Array(contextCount);
  /** @type {number[]} */
  contexts = [];
  /** @type {Map<Source, Float64Array>} */
  #parts = new Map();

  /** @param {Filter} filter */
  constructor(filter) {
    this.filter = filter;
    this.range = filter.range;
    const [from, to] = filter.range;
    for (let wait = 0; wait < this.waitWeights.length; wait++) {
      const ns = filter.threads[waits.thread[wait]]
        ? waitIn(wait, from, to) * waits.scale[wait]
        : 0;
      if (ns < 0.5) continue;
      const context = waits.context[wait];
      const site = contexts.site[context];
      this.waitWeights[wait] = ns;
      this.sums.addWait(context, wait, ns);
      if (site !== null) this.sites.add(site, ns, 0, waits.borrowed[wait]);
    }
    for (let context = 0; context < contextCount; context++) {
      if (!contexts.isShown[context] || !this.keeps(context, 0)) continue;
      this.isShown[context] = 1;
      this.contexts.push(context);
    }
  }

  /** Whether it has only some of a thread's stacks. */
  get picksStacks() {
    return this.filter.stacks !== null || this.isOfOneRow;
  }

  get isOfOneRow() {
    return this.filter.members !== null && !this.filter.members.source;
  }

  /**
   * @param {number} context
   * @param {number} other Another stack in which the focus may be.
   */
  keeps(context, other) {
    const { stacks, members } = this.filter;
    return (
      this.sums.ns[context] > 0 &&
      (!stacks || (stacks[stackOf(context)] | stacks[other]) === 1) &&
      (!this.isOfOneRow || members?.contexts?.has(context) === true)
    );
  }

  /** @param {boolean} showsIdle */
  shownContexts(showsIdle) {
    return showsIdle ? this.contexts : this.contexts.filter((it) => !contexts.isIdle[it]);
  }

  /**
   * The threads' or the tasks' that are stalled, or idle.
   * @param {boolean} isOfTasks
   * @param {boolean} isIdle
   */
  contextsOf(isOfTasks, isIdle) {
    return this.contexts.filter(
      (it) => contexts.isOfTasks[it] === isOfTasks && contexts.isIdle[it] === isIdle,
    );
  }

  /**
   * Of the tasks' stalled or idle time: its sum and its margin.
   * @param {boolean} isIdle
   */
  taskTime(isIdle) {
    const own = this.contextsOf(true, isIdle);
    return [own.reduce((ns, it) => ns + this.sums.ns[it], 0), this.margin(own, false)];
  }

  /**
   * Of the time of some contexts.
   * @param {number[]} some
   * @param {boolean} isAllStalled Whether a wait for a CPU counts whatever its stack.
   */
  margin(some, isAllStalled) {
    return this.sums.margin(some, (it) => this.splitSite(it, isAllStalled), this.sites);
  }

  /**
   * @param {number} context
   * @param {boolean} isAllStalled
   */
  splitSite(context, isAllStalled) {
    const isUnsplit =
      isAllStalled && kindOf(context).wantsCpu && !report.hasPatterns && !this.picksStacks;
    return isUnsplit ? null : contexts.site[context];
  }

  /**
   * By event: how many times it counts, which is a fraction where the range cuts it.
   * @param {Source} source
   */
  parts(source) {
    let parts = this.#parts.get(source);
    if (parts) return parts;
    const [{ events }, { range, threads, stacks, members }] = [source, this.filter];
    parts = new Float64Array(events.thread.length);
    this.#parts.set(source, parts);
    if (this.isOfOneRow) return parts;
    const chosen = members?.source === source ? members.events : undefined;
    // Folded text has no times.
    if (source.name === "folded" && !isWhole(range)) return parts;
    for (let event = 0; event < parts.length; event++) {
      if (!threads[events.thread[event]] || chosen?.has(event) === false) continue;
      if (stacks && !stacks[report.paths.stack[events.path[event]]]) continue;
      parts[event] = partOfEvent(events, event, range) * events.scale[event];
    }
    return parts;
  }

  /**
   * The events of a source that are in it.
   * @param {Source} source
   */
  events(source) {
    const found = [];
    const parts = this.parts(source);
    for (let event = 0; event < parts.length; event++) if (parts[event] > 0) found.push(event);
    return found;
  }

  /** By allocation, at the end of the range: the weight that is left, that was lost sight of, and when. */
  fates() {
    const [{ allocations, releases }, { start, weight }] = [
      report,
      sourceNamed("allocations").events,
    ];
    const left = weight.map((it, nth) => (allocations.isFollowed[nth] ? it : 0));
    const [unknown, lifetimes] = [new Float64Array(left.length), new Float64Array(left.length)];
    releases.allocation.forEach((allocation, nth) => {
      if (!isInRange(start[allocation] + releases.time[nth], this.range)) return;
      left[allocation] = Math.max(0, left[allocation] - 1000 * releases.bytes[nth]);
      unknown[allocation] += releases.isUnseen[nth] ? 1000 * releases.bytes[nth] : 0;
      lifetimes[allocation] = Math.max(0, releases.time[nth]);
    });
    return { left, unknown, lifetimes };
  }
}
