// Each thread's time in a selection.

/** @import { Selection } from "./selection.js" */

import { toMicrosecond } from "../page/format.js";
import { sum } from "./groups.js";
import { Sums } from "./margin.js";
import { identityCount, partIn, waitsOfIdentity } from "./placement.js";
import { contexts, isWhole, report, sourceNamed, threads, waits } from "./recording.js";

const { lives, usage } = report;
const usageStarts = new Float64Array(usage.life.length);
usage.life.forEach((life, row) => {
  usageStarts[row] =
    life === usage.life[row - 1] ? usageStarts[row - 1] + usage.span[row - 1] : lives.start[life];
});

/** By thread. */
export class ThreadTimes {
  running = new Float64Array(threads.pid.length);
  /** Like `running`, it is from the exact totals, unless the selection picks stacks. */
  off = new Float64Array(threads.pid.length);
  /** These two are sums of waits. */
  stalled = new Float64Array(threads.pid.length);
  idle = new Float64Array(threads.pid.length);

  /** @param {Selection} selection */
  constructor(selection) {
    this.selection = selection;
    const { waitWeights, isShown, range, filter } = selection;
    for (let wait = 0; wait < waitWeights.length; wait++) {
      const context = waits.context[wait];
      if (isShown[context] && !contexts.isOfTasks[context])
        (contexts.isIdle[context] ? this.idle : this.stalled)[waits.thread[wait]] +=
          waitWeights[wait];
    }
    this.addSource("shortWaits", this.stalled);
    if (selection.picksStacks) {
      this.addSource("samples", this.running);
      this.off = this.stalled.map((ns, thread) => ns + this.idle[thread]);
      return;
    }
    for (let row = 0; row < usageStarts.length; row++) {
      const thread = lives.thread[usage.life[row]];
      const part =
        filter.threads[thread] * partIn(usageStarts[row], usage.span[row], range[0], range[1]);
      this.running[thread] += part * usage.running[row];
      this.off[thread] += part * usage.off[row];
    }
    this.running = this.running.map((ns) => Math.max(ns, 0));
  }

  /**
   * @param {string} name
   * @param {Float64Array} sums
   */
  addSource(name, sums) {
    const source = sourceNamed(name);
    this.selection.parts(source).forEach((part, event) => {
      sums[source.events.thread[event]] += part * source.events.weight[event];
    });
  }

  /**
   * Of the stalled or the idle time of some threads.
   * @param {number[]} some
   * @param {boolean} isIdle
   */
  margin(some, isIdle) {
    const [{ selection }, isOurs, sums] = [this, new Set(some), new Sums(0)];
    /** @type {Map<number | null, number>} */
    const bySite = new Map();
    for (const identity of new Set(some.map((it) => threads.identity[it]))) {
      for (const wait of waitsOfIdentity(identity)) {
        const [context, ns] = [waits.context[wait], selection.waitWeights[wait]];
        if (ns === 0 || !selection.isShown[context] || contexts.isIdle[context] !== isIdle)
          continue;
        if (!isOurs.has(waits.thread[wait])) continue;
        const site = selection.splitSite(context, !isIdle);
        if (!bySite.has(site)) bySite.set(site, sums.push());
        sums.addWait(bySite.get(site) ?? 0, wait, ns);
      }
    }
    const sites = [...bySite.keys()];
    return sums.margin(sites.keys(), (key) => sites[key], selection.sites);
  }

  /** The lives of the threads that are in the selection, whatever its range. */
  lives() {
    const passing = [...lives.thread.keys()].filter(
      (it) => this.selection.filter.threads[lives.thread[it]],
    );
    if (!this.selection.picksStacks) return passing;
    const hasTime = new Uint8Array(identityCount);
    threads.identity.forEach((identity, thread) => {
      if (this.running[thread] + this.off[thread] > 0) hasTime[identity] = 1;
    });
    return passing.filter((it) => hasTime[threads.identity[lives.thread[it]]]);
  }

  /** Of all threads, as `src/views/overview/thread_time.rs` has them: each a time and its margin. */
  totals() {
    const { selection } = this;
    const [running, off] = [this.running, this.off].map((all) =>
      Math.max(0, sum(all, toMicrosecond)),
    );
    const [stalled, idle] = [this.stalled, this.idle].map((all) => sum(all, (ns) => ns));
    const margin = selection.margin(selection.contextsOf(false, false), true);
    const idleMargin = selection.margin(selection.contextsOf(false, true), false);
    if (report.picksWaits || !isWhole(selection.range)) {
      return { running, stalled: [stalled, margin], idle: [idle, Math.min(idleMargin, idle)] };
    }
    // The exact totals are by the second, and know no kinds. The better known of the two sums gives the other.
    const isStalledBetter = toMicrosecond(margin) < toMicrosecond(idleMargin);
    const ofStalled = isStalledBetter ? Math.min(stalled, off) : Math.max(0, off - idle);
    const least = Math.min(margin, idleMargin);
    return { running, stalled: [ofStalled, least], idle: [off - ofStalled, least] };
  }
}
