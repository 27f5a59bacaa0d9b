// Which lanes there are: one for each thread, under its process and its container; and beneath a chosen
// wait, one for each thread of its chains.

/** @import { Range } from "../data.d.ts" */
/** @import { Selection } from "../model/selection.js" */
/** @import { ThreadTimes } from "../model/threads.js" */
/** @import { Changes } from "../page/address.js" */

import { hasOwnChains, splitByCause } from "../model/causes.js";
import { sum } from "../model/groups.js";
import { report, threads, waits } from "../model/recording.js";
import { endingLabel } from "../tables/cause.js";
import {
  containerOf,
  hasContainers,
  processLabel,
  threadGroups,
  threadLabel,
  toContainer,
  toProcess,
  toThread,
  toThreadOfChain,
} from "../tables/processes.js";
import { chainBehind } from "../tables/wait.js";

const MAX_CHAIN_LANES = 8;
const { chains, steps } = report;

/**
 * @typedef {object} Lane
 * @property {string} label
 * @property {number} indent
 * @property {Changes | null} link
 * @property {number} [identity] That of its thread, unless it is a heading or a part of a chain.
 * @property {Range} [life]
 * @property {Stretch[]} [stretches] What a thread of a chain did meanwhile.
 */
/** @typedef {{ from: number, to: number, step: number | null, ending: string }} Stretch */
/** @typedef {{ from: number, to: number, lanes: Lane[] }} Path The lanes that a part of a wait leads through. */

/**
 * The busiest first. Their order doesn't follow the range, so that zooming leaves them in place.
 * @param {ThreadTimes} whole
 * @returns {Lane[]}
 */
export function threadLanes(whole) {
  const rows = threadGroups(whole, (thread) => threads.identity[thread]);
  /** @type {(some: typeof rows, keyOf: (thread: number) => unknown) => (typeof rows)[]} */
  const grouped = (some, keyOf) =>
    [...Map.groupBy(some, (it) => keyOf(it.thread)).values()]
      .map((own) => ({ own, busy: sum(own, (it) => it.running + it.stalled) }))
      .sort((a, b) => b.busy - a.busy)
      .map((it) => it.own);
  /** @type {(own: typeof rows, indent: number) => Lane[]} */
  const ofProcess = (own, indent) => {
    const leader = own.find(({ thread }) => threads.pid[thread] === threads.tid[thread]);
    const { thread } = leader ?? own[0];
    const life = /** @type {Range} */ ([Infinity, 0]);
    const lanes = own.map((it) => {
      [life[0], life[1]] = [Math.min(life[0], it.start), Math.max(life[1], it.end)];
      const label = {
        label: threadLabel(it.thread),
        link: toThread(it.thread),
        indent: indent + 1,
      };
      return {
        ...label,
        identity: threads.identity[it.thread],
        life: /** @type {Range} */ ([it.start, it.end]),
      };
    });
    const heading = { label: processLabel(thread), link: toProcess(thread), indent, life };
    return own.length === 1 && leader ? [{ ...lanes[0], ...heading }] : [heading, ...lanes];
  };
  return grouped(rows, containerOf).flatMap((inside) => {
    const heading = {
      label: containerOf(inside[0].thread),
      link: toContainer(inside[0].thread),
      indent: 0,
    };
    const processes = grouped(inside, (thread) => threads.process[thread]);
    return [
      ...(hasContainers ? [heading] : []),
      ...processes.flatMap((own) => ofProcess(own, Number(hasContainers))),
    ];
  });
}

/**
 * @param {Selection} selection
 * @param {number} wait
 * @param {number} indent
 */
export function chainLanes(selection, wait, indent) {
  const [{ waitWeights, range }, isEstimate] = [selection, !hasOwnChains(wait)];
  /** @type {{ chain: number, ns: number, from: number, to: number }[]} */
  let parts = [];
  splitByCause(
    [wait],
    () => waitWeights[wait],
    range,
    (_, chain, ns, _weight, from, to) => parts.push({ chain, ns, from, to }),
  );
  // Those of other waits have no place in time, so the main one stands for all.
  if (isEstimate)
    parts = parts.slice(0, 1).map((it) => ({ ...it, chain: chainBehind(selection, wait).main }));
  /** @type {Map<number | string, { lane: Lane & { stretches: Stretch[] }, depth: number, ns: number }>} */
  const found = new Map();
  const paths = parts.map(({ chain, ns, from, to }) => {
    const ending = chains.ending[chain];
    const stops = [...chains.steps[chain], ...(ending === null ? [] : [null])];
    const lanes = stops.map((step, depth) => {
      const thread = step === null ? null : steps.thread[step];
      const label = thread === null ? endingLabel(ending ?? 0) : threadLabel(thread);
      const key = thread === null ? label : threads.identity[thread];
      const link = thread === null ? null : toThreadOfChain(thread);
      const known = found.get(key) ?? {
        lane: {
          label: `↳ ${isEstimate && thread !== null ? "such as " : ""}${label}`,
          indent,
          link,
          stretches: [],
        },
        depth,
        ns: 0,
      };
      found.set(key, { ...known, depth: Math.min(known.depth, depth), ns: known.ns + ns });
      known.lane.stretches.push({ from, to, step, ending: label });
      return known.lane;
    });
    return { from, to, lanes };
  });
  const heaviest = [...found.values()].sort((a, b) => b.ns - a.ns).slice(0, MAX_CHAIN_LANES);
  const lanes = heaviest
    .sort((a, b) => a.depth - b.depth)
    .map((it) => /** @type {Lane} */ (it.lane));
  return { lanes, paths, isEstimate, identity: threads.identity[waits.thread[wait]] };
}
