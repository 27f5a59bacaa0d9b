// What most of a group's waiting time ends in, in a few words. It follows `src/views/cause.rs`.

/** @import { WaitGroup } from "./wait_group.js" */

import { lastStep } from "../model/causes.js";
import { commonPlace } from "../model/frames.js";
import { heaviest, sum, sumsBy } from "../model/groups.js";
import { contexts, kinds, report, threads } from "../model/recording.js";
import { textOf } from "../page/data.js";
import { toMicrosecond } from "../page/format.js";
import { plainName } from "../page/names.js";

/**
 * @typedef {object} Cause
 * @property {string} text
 * @property {number} ns The time for which it holds.
 * @property {boolean} [isThread]
 * @property {string} [advice]
 */

const { chains, endings, steps } = report;
const [OWN_WAIT, THREAD, LABEL, PAUSE] = "0123";

/** @type {(step: number) => string} */
const commOf = (step) => textOf(threads.comm[steps.thread[step]]);

/** @param {number} ending */
export function endingLabel(ending) {
  return plainName(endings.names[ending].at(-1) ?? 0);
}

/** @param {number | null} kind Null for a thread that runs. */
export function doing(kind) {
  return kind === null ? "running" : kinds[kind].doing;
}

/** @type {string[]} By chain. */
const knownEnds = [];

/**
 * What makes chains end alike.
 * @param {number} chain
 */
function endOfChain(chain) {
  const [pausedBy, ending, step] = [chains.pausedBy[chain], chains.ending[chain], lastStep(chain)];
  if (pausedBy !== null) return PAUSE + textOf(pausedBy);
  if (ending !== null) return LABEL + endingLabel(ending);
  return step === undefined
    ? OWN_WAIT
    : `${THREAD}${commOf(step)}\0${100 + (steps.kind[step] ?? -1)}`;
}

/**
 * Null where an older capture doesn't say.
 * @param {WaitGroup} group Of waits that are blocked.
 * @returns {Cause | null}
 */
export function causeOf(group) {
  const isPausing = group.contexts.every((it) => contexts.isInPause[it]);
  const endOf = (/** @type {number} */ chain) => {
    knownEnds[chain] ??= endOfChain(chain);
    return isPausing ? PAUSE + group.comm : knownEnds[chain];
  };
  const ends = sumsBy(
    group.chains(),
    ([chain]) => endOf(chain),
    ([, ns]) => ns,
  );
  const [end, ns] =
    heaviest(new Map([...ends].map(([end, ns]) => [end, toMicrosecond(ns)])), "last") ?? [];
  if (end === undefined || ns === undefined) return null;
  if (end === OWN_WAIT) return { text: group.endedBy().text, ns };
  if (end[0] === PAUSE) {
    const whose = end.slice(1) === group.comm ? "" : ` in ${end.slice(1)}`;
    return { text: `garbage collection${whose}`, ns, isThread: true };
  }
  const alike = [...group.chains()].filter(([chain]) => endOf(chain) === end);
  const [main] = alike.reduce((a, b) => (b[1] > a[1] ? b : a));
  const ending = chains.ending[main];
  if (ending === null) return threadCause(group, alike, main);
  const text = endings.text[ending];
  return text === null ? null : { text: textOf(text), ns, advice: textOf(endings.advice[ending]) };
}

/**
 * @param {WaitGroup} group
 * @param {[number, number][]} alike Chains that end in one process doing one thing, with their time.
 * @param {number} main The heaviest of them.
 * @returns {Cause}
 */
function threadCause(group, alike, main) {
  const last = lastStep(main) ?? 0;
  const [comm, kind] = [commOf(last), steps.kind[last]];
  const lasts = sumsBy(
    alike,
    ([chain]) => lastStep(chain) ?? 0,
    ([, ns]) => ns,
  );
  for (const step of lasts.keys()) if (steps.stack[step] === 0) lasts.delete(step);
  const isHolder =
    group.kind.isLock && group.kind.name !== "gil" && chains.steps[main].length === 1;
  // Where a thread waits for a CPU says little, unless it holds a lock there.
  const isAnywhere = kind !== null && kinds[kind].wantsCpu && !group.kind.isLock;
  const byHolder = () =>
    heaviest(
      sumsBy(
        lasts,
        ([step]) => group.holderIn(step),
        ([, ns]) => ns,
      ),
      "last",
    );
  const [place, ns] = (isAnywhere ? undefined : isHolder ? byHolder() : commonPlace(lasts)) ?? [];
  const isOwn = comm === group.comm && chains.steps[main].every((step) => commOf(step) === comm);
  const who = place === undefined ? comm : isOwn ? place : `${comm} ${place}`;
  return { text: `${who}, ${doing(kind)}`, ns: ns ?? sum(alike, ([, ns]) => ns), isThread: true };
}
