// Each contended lock, and the code that held it meanwhile. It follows `src/views/locks.rs`.

/** @import { Selection } from "../model/selection.js" */
/** @import { Column } from "../page/table.js" */
/** @import { TableView } from "./columns.js" */

import { heaviest, sumsBy } from "../model/groups.js";
import { contexts, report, waits } from "../model/recording.js";
import { memoized, textOf } from "../page/data.js";
import { section } from "../page/table.js";
import { endingLabel } from "./cause.js";
import { isPicked, pick, withShare } from "./columns.js";
import { heaviestFirst, notesOnTasks, toCauses, WAIT_COLUMNS, WaitGroup } from "./wait_group.js";

const { chains, endings, steps, wakers } = report;

const rowsOf = memoized((/** @type {Selection} */ selection, /** @type {boolean} */ showsIdle) => {
  const contended = selection.shownContexts(showsIdle).filter((it) => contexts.lock[it] !== null);
  const instances = [...Map.groupBy(contended, (it) => contexts.lock[it]).values()].map(
    (members) => {
      const group = new WaitGroup(selection, members);
      const first = waits.context[group.waits().reduce((a, b) => Math.min(a, b))];
      const name =
        textOf(contexts.lockName[first]) || group.mostly((it) => contexts.place[it]).text;
      return {
        members,
        first,
        name,
        key: `locks.${contexts.comm[first]}.${contexts.kind[first]}.${name}`,
      };
    },
  );
  // Locks with one name, such as those of a table's rows, are one to the reader.
  const named = [...Map.groupBy(instances, (it) => it.key)].map(([key, all]) => {
    const lock = new WaitGroup(
      selection,
      all.flatMap((it) => it.members),
      key,
      all[0].name,
    );
    return Object.assign(lock, { comm: textOf(contexts.comm[all[0].first]) });
  });
  return heaviestFirst(named);
});

/** @param {WaitGroup} lock */
function holder(lock) {
  const holderOf = (/** @type {number} */ chain) => {
    const [[step], ending] = [chains.steps[chain], chains.ending[chain]];
    if (step !== undefined) return steps.stack[step] === 0 ? "[running]" : lock.holderIn(step);
    if (ending === null) return "[unknown cause: timed out]";
    return endings.isOlderCapture[ending] ? "" : endingLabel(ending);
  };
  const holders = sumsBy(
    lock.chains(),
    ([chain]) => holderOf(chain),
    ([, ns]) => ns,
  );
  holders.delete("");
  const [text, ns] = heaviest(holders, "first") ?? ["", lock.ns];
  return withShare(text, ns, lock.ns);
}

/** @param {WaitGroup} lock */
function releaser(lock) {
  if (lock.isOfTasks) return "";
  const { text, ns } = lock.mostly((it) => wakers.place[contexts.waker[it]]);
  return withShare(text, ns, lock.ns);
}

/** @type {Column<WaitGroup>[]} */
const columns = [
  ...WAIT_COLUMNS,
  { heading: "Lock", text: (it) => it.label, link: (it) => pick(it, it.view) },
  { heading: "Held by", text: holder, link: toCauses },
  { heading: "Released by", text: releaser, link: (it) => pick(it, "wakers") },
];

/** @type {TableView} */
export const LOCKS = {
  name: "locks",
  rows: rowsOf,
  sections: ({ selection, showsIdle }) => [
    section({
      columns,
      rows: rowsOf(selection, showsIdle),
      isChosen: isPicked,
      notes: [report.noteOnLocks, ...notesOnTasks(rowsOf(selection, showsIdle))],
    }),
  ],
};
