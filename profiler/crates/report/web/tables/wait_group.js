// A row of waits. Each of its figures is worked out when it is first asked for.

/** @import { Selection } from "../model/selection.js" */
/** @import { Column } from "../page/table.js" */

import { weighChains } from "../model/causes.js";
import { heaviest, sum, sumsBy } from "../model/groups.js";
import { percentile } from "../model/percentile.js";
import {
  contexts,
  hasCauses,
  hasKnownTimes,
  isOfTasks,
  kindOf,
  report,
  waits,
  weightOf,
} from "../model/recording.js";
import { waitsOfContext } from "../model/selection.js";
import { memoized, textOf } from "../page/data.js";
import { duration, thousands, withMargin } from "../page/format.js";
import { rangeFields, rounded, roundStep } from "../time/axis.js";
import { causeOf } from "./cause.js";
import { figure, pick } from "./columns.js";
import { holderFinder } from "./holders.js";

export class WaitGroup {
  /**
   * @param {Selection} selection
   * @param {number[]} members Contexts of one kind, in processes of one name.
   * @param {string} key
   * @param {string} label
   */
  constructor(selection, members, key = "", label = "") {
    this.selection = selection;
    this.contexts = members;
    this.key = key;
    this.label = label;
    this.ns = sum(members, (it) => selection.sums.ns[it]);
    this.kind = kindOf(members[0]);
    this.isOfTasks = contexts.isOfTasks[members[0]];
    this.comm = textOf(contexts.comm[members[0]]);
    this.peer = textOf(contexts.peer[members[0]]);
  }

  /** The view that has its stacks. */
  get view() {
    return this.isOfTasks ? "tasks" : "off-cpu";
  }

  members() {
    return { contexts: new Set(this.contexts) };
  }

  margin = memoized(() => this.selection.margin(this.contexts, false));

  waits = memoized(() => {
    const found = [];
    for (const context of this.contexts) {
      for (const wait of waitsOfContext(context))
        if (this.selection.waitWeights[wait] > 0) found.push(wait);
    }
    return found;
  });

  /** As `src/views/wait_stats.rs` has them, with the wait that was the longest. */
  stats = memoized(() => {
    const [all, { waitWeights }] = [this.waits(), this.selection];
    const lengths = all.map((it) => waits.length[it]);
    const counts = all.map((it) => {
      if (this.isOfTasks) return (waits.count[it] * waitWeights[it]) / weightOf(it);
      return waits.sampledWeight[it] === 0
        ? waits.scale[it]
        : waitWeights[it] / Math.max(waits.length[it], 1);
    });
    const maxOf = (/** @type {number} */ wait) => Math.max(waits.length[wait], waits.longest[wait]);
    const longest = all.reduce((a, b) =>
      maxOf(b) > maxOf(a) || (maxOf(b) === maxOf(a) && hasKnownTimes(b)) ? b : a,
    );
    return {
      count: Math.max(1, Math.round(sum(counts, (it) => it))),
      isEstimate: all.some((it) => waits.sampledWeight[it] !== 0 || waits.scale[it] > 1),
      p99: percentile(lengths, counts, 99),
      max: maxOf(longest),
      longest,
    };
  });

  chains = memoized(() =>
    weighChains(this.waits(), (it) => this.selection.waitWeights[it], this.selection.range),
  );

  /** @type {() => import("./cause.js").Cause | null} */
  cause = memoized(() => (this.kind.wantsCpu ? null : causeOf(this)));

  /**
   * Its time by something that each context has.
   * @template Key
   * @param {(context: number) => Key} keyOf
   */
  timeBy(keyOf) {
    return sumsBy(this.contexts, keyOf, (it) => this.selection.sums.ns[it]);
  }

  /**
   * The text that has the most of its time.
   * @param {(context: number) => number | null} of
   */
  mostly(of) {
    const [text, ns] = heaviest(
      this.timeBy((it) => textOf(of(it))),
      "first",
    ) ?? ["", 0];
    return { text, ns };
  }

  endedBy() {
    return this.mostly((it) => report.wakers.endedBy[contexts.waker[it]]);
  }

  #holders = memoized(() =>
    holderFinder(this.timeBy((it) => report.wakers.stack[contexts.waker[it]])),
  );

  /**
   * The function that held its lock, in a step of a chain.
   * @param {number} step
   */
  holderIn(step) {
    return this.#holders()(step);
  }
}

/** @param {WaitGroup[]} groups */
export function notesOnTasks(groups) {
  return groups.some((it) => it.isOfTasks) ? [report.noteOnTasks] : [];
}

/**
 * @param {WaitGroup[]} groups
 */
export function heaviestFirst(groups) {
  return groups.sort((a, b) => b.ns - a.ns);
}

/** @param {WaitGroup} group */
export function toCauses(group) {
  if (group.isOfTasks) {
    return pick(group, group.contexts.some((it) => contexts.isRequest[it]) ? "causes" : "tasks");
  }
  return pick(
    group,
    hasCauses || group.kind.wantsCpu ? (group.kind.wantsCpu ? "off-cpu" : "causes") : "wakers",
  );
}

/**
 * Shows one wait in the lanes, with half its length on each side.
 * @param {number} wait
 */
export function toWait(wait) {
  const length = waits.span[wait] || waits.length[wait];
  const [from, to] = [-0.5, 1.5].map((part) =>
    rounded(waits.start[wait] + part * length, roundStep(length / 20)),
  );
  return {
    wait: String(wait),
    // No lane has a task's.
    ...(isOfTasks(wait) ? { view: "tasks", lanes: "" } : { lanes: "1" }),
    table: "wait",
    sort: "",
    row: "",
    ...rangeFields(from, to),
  };
}

/** @type {Column<WaitGroup>[]} */
export const WAIT_COLUMNS = [
  figure(
    "Waited",
    (it) => it.ns,
    (ns, it) => withMargin(ns, it.margin()),
  ),
  figure(
    "Count",
    (it) => it.stats().count,
    (count, it) => (it.isOfTasks ? "≥" : it.stats().isEstimate ? "~" : "") + thousands(count),
  ),
  figure("p99", (it) => (it.isOfTasks ? null : it.stats().p99)),
  {
    ...figure(
      "Max",
      (/** @type {WaitGroup} */ it) => (it.isOfTasks ? it.stats().max || null : it.stats().max),
      (ns, it) => (it.isOfTasks ? "≥" : "") + duration(ns),
    ),
    link: (it) => toWait(it.stats().longest),
  },
  { heading: "Kind", text: (it) => it.kind.name },
  { heading: "Process", text: (it) => it.comm },
];
