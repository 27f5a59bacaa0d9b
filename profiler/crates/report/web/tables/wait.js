// One wait: its stack, and the chain behind it. The chain follows `src/views/stalls/chain.rs`.

/** @import { Selection } from "../model/selection.js" */
/** @import { Column } from "../page/table.js" */
/** @import { TableView } from "./columns.js" */

import { hasOwnChains, weighChains } from "../model/causes.js";
import { commonPlace, frameNames, framesOf } from "../model/frames.js";
import { heaviest, sum, sumsBy } from "../model/groups.js";
import {
  contexts,
  hasKnownTimes,
  kindOf,
  kinds,
  report,
  stackOf,
  threads,
  waits,
  weightOf,
} from "../model/recording.js";
import { go, state } from "../page/address.js";
import { textOf } from "../page/data.js";
import { button, make } from "../page/dom.js";
import { duration } from "../page/format.js";
import { frameName, isKernel } from "../page/names.js";
import { section } from "../page/table.js";
import { formatTime } from "../time/axis.js";
import { endingLabel } from "./cause.js";
import { figure } from "./columns.js";
import { threadLabel, toThreadOfChain } from "./processes.js";
import { toWait } from "./wait_group.js";

const { chains, frames, lines, steps, wakers } = report;

/** @typedef {{ thread: number | null, doing: string, place: string, ns: number }} Link */

/**
 * That of the address, if the selection has it.
 * @param {Selection} selection
 */
export function chosenWait({ waitWeights, isShown }) {
  const wait = Number(state.wait || -1);
  return waitWeights[wait] > 0 && isShown[waits.context[wait]] ? wait : null;
}

/** @param {number} wait */
export function describeWait(wait) {
  const [context, length] = [waits.context[wait], duration(waits.length[wait])];
  const peer = contexts.peer[context] === null ? "" : ` for ${textOf(contexts.peer[context])}`;
  const what = `${kindOf(context).name} in ${textOf(contexts.place[context])}${peer}`;
  const start = formatTime(waits.start[wait], Math.min(waits.length[wait] / 10, 1e6));
  const when = hasKnownTimes(wait)
    ? `${length} from ${start}`
    : `waits of about ${length}, at times that are not known, in the ${duration(waits.span[wait])} from ${start}`;
  const who = `${contexts.isOfTasks[context] ? "tasks of " : ""}${threadLabel(waits.thread[wait])}`;
  return `${who}: ${contexts.isIdle[context] ? "idle, " : ""}${what}, ${when}`;
}

/**
 * At each step, what took most of the time that is left; and the heaviest chain that goes all that way.
 * @param {Selection} selection
 * @param {number} wait
 */
export function chainBehind({ waitWeights, range }, wait) {
  // A sum or a sample weighs more than the one wait whose length it has, or less.
  const inRange = waitWeights[wait] / waits.scale[wait] / weightOf(wait);
  const weight = waits.length[wait] * (waits.span[wait] === 0 ? inRange : 1);
  /** @type {Link[]} */
  const links = [];
  let left = [...weighChains([wait], () => weight, range)];
  for (let depth = 0; ; depth++) {
    const keyOf = (/** @type {[number, number]} */ [chain]) => {
      const step = chains.steps[chain][depth];
      const isBlocked = kinds[steps.kind[step] ?? -1]?.wantsCpu === false;
      return step === undefined
        ? ""
        : `${threads.identity[steps.thread[step]]} ${steps.kind[step]} ${isBlocked && steps.stack[step]}`;
    };
    const times = sumsBy(left, keyOf, ([, ns]) => ns);
    times.delete("");
    const [key, ns] = heaviest(times, "last") ?? [];
    if (ns === undefined) break;
    left = left.filter((it) => keyOf(it) === key);
    const step = chains.steps[left[0][0]][depth];
    const seen = left.filter(([chain]) => steps.stack[chains.steps[chain][depth]] !== 0);
    const place =
      commonPlace(
        sumsBy(
          seen,
          ([chain]) => chains.steps[chain][depth],
          ([, ns]) => ns,
        ),
      )?.[0] ?? "";
    links.push({
      thread: steps.thread[step],
      doing: kinds[steps.kind[step] ?? -1]?.name ?? "running",
      place,
      ns,
    });
  }
  const [main] = left.reduce((a, b) => (b[1] > a[1] ? b : a), [-1, -1]);
  const ending = chains.ending[main] ?? null;
  const ns = sum(left, ([chain, ns]) => (chains.ending[chain] === ending ? ns : 0));
  if (ending !== null) links.push({ thread: null, doing: "", place: endingLabel(ending), ns });
  return { links, main };
}

/** @type {Column<Link>[]} */
const CHAIN_COLUMNS = [
  figure("For", (it) => it.ns),
  {
    heading: "It waited for",
    text: (it) => (it.thread === null ? "" : threadLabel(it.thread)),
    link: (it) => (it.thread === null ? null : toThreadOfChain(it.thread)),
  },
  { heading: "Which was", text: (it) => it.doing },
  { heading: "In", text: (it) => it.place },
];

/** @type {Column<number>[]} */
const STACK_COLUMNS = [
  { heading: "Its stack, innermost first", text: (frame) => frameName(frameNames[frame]) },
  {
    heading: "Line",
    text(frame) {
      const line = frames.line[frame];
      return line === null
        ? ""
        : `${textOf(lines.file[line]).split("/").at(-1)}:${lines.number[line]}`;
    },
  },
];

/** @type {TableView} */
export const WAIT = {
  name: "wait",
  sections({ selection }) {
    const wait = chosenWait(selection);
    if (wait === null) return [];
    const context = waits.context[wait];
    const holder = contexts.holder[context];
    const notes = [
      kindOf(context).wantsCpu
        ? ""
        : `It was ended by ${textOf(wakers.endedBy[contexts.waker[context]])}.`,
      holder ? `At one moment of it, ${textOf(holder[0])} had the CPU.` : "",
      hasOwnChains(wait) ? "" : "Its chain is an estimate, from waits like it.",
      waits.borrowed[wait] > 0 ? "Its stack is that of another wait at the same site." : "",
    ].filter((it) => it);
    const all = framesOf(stackOf(context)).reverse();
    // The kernel's frames are much the same for every wait, so they come last.
    const rows = [0, 1].flatMap((inKernel) =>
      all.filter((it) => isKernel[frameNames[it]] === inKernel),
    );
    const { links } = chainBehind(selection, wait);
    const title = () =>
      make(
        "h2",
        "",
        describeWait(wait),
        button("Zoom to it", "beside-title", () => go(toWait(wait))),
      );
    const chain = section({
      columns: CHAIN_COLUMNS,
      rows: links,
      notes,
      width: "half",
      isDetail: true,
    });
    const onlyNotes = () => make("p", "half note", notes.join(" "));
    return [
      title,
      links.length > 0 ? chain : onlyNotes,
      section({ columns: STACK_COLUMNS, rows, width: "half", isDetail: true }),
    ];
  },
};
