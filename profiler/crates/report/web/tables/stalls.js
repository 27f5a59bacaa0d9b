// The waits by call site, with their causes. It follows `src/views/stalls/figures.rs`.

/** @import { Selection } from "../model/selection.js" */
/** @import { Column } from "../page/table.js" */
/** @import { TableView } from "./columns.js" */

import { contexts } from "../model/recording.js";
import { memoized, textOf } from "../page/data.js";
import { toMicrosecond } from "../page/format.js";
import { section } from "../page/table.js";
import { isPicked, pick, withShare } from "./columns.js";
import { heaviestFirst, notesOnTasks, toCauses, WAIT_COLUMNS, WaitGroup } from "./wait_group.js";

const OTHER_PLACES = "[other places]";

/**
 * @param {Selection} selection
 * @param {number[]} members
 * @param {boolean} hasPlaces
 */
function grouped(selection, members, hasPlaces) {
  const { comm, kind, peer, place, isIdle, isOfTasks } = contexts;
  const keyOf = (/** @type {number} */ it) =>
    `stalls.${comm[it]}.${Number(isIdle[it])}.${isOfTasks[it] ? "t" : ""}${kind[it]}.${peer[it] ?? ""}.${hasPlaces ? place[it] : ""}`;
  return [...Map.groupBy(members, keyOf)].map(
    ([key, own]) =>
      new WaitGroup(selection, own, key, hasPlaces ? textOf(place[own[0]]) : OTHER_PLACES),
  );
}

const rowsOf = memoized((/** @type {Selection} */ selection, /** @type {boolean} */ showsIdle) => {
  const places = grouped(selection, selection.shownContexts(showsIdle), true);
  // Waits for a CPU begin at so many places that most have a sample or two, which is noise.
  const isUnsure = (/** @type {WaitGroup} */ it) =>
    it.kind.fallsAnywhere && toMicrosecond(it.margin()) >= Math.max(toMicrosecond(it.ns), 1);
  const unsure = places.filter(isUnsure).flatMap((it) => it.contexts);
  return heaviestFirst([
    ...places.filter((it) => !isUnsure(it)),
    ...grouped(selection, unsure, false),
  ]);
});

/** @param {WaitGroup} group */
function because(group) {
  const cause = group.cause();
  if (cause) return withShare(cause.text, cause.ns, group.ns);
  return group.kind.wantsCpu && !group.isOfTasks ? "" : group.endedBy().text;
}

/** @type {TableView} */
export const STALLS = {
  name: "stalls",
  rows: rowsOf,
  sections({ selection, showsIdle }) {
    const all = rowsOf(selection, showsIdle);
    /** @type {Column<WaitGroup>[]} */
    const columns = [
      ...WAIT_COLUMNS,
      {
        heading: "Where",
        text: (it) => it.label,
        link: (it) => pick(it, it.view),
        title: (it) => it.mostly((context) => contexts.reason[context]).text,
      },
      ...(all.some((it) => it.peer)
        ? [{ heading: "Peer", text: (/** @type {WaitGroup} */ it) => it.peer }]
        : []),
      { heading: "Because of", text: because, link: toCauses },
    ];
    const [stalled, idle] = [false, true].map((isIdle) =>
      all.filter((it) => contexts.isIdle[it.contexts[0]] === isIdle),
    );
    const ofIdle = section({ columns, rows: idle, title: "Idle waits", isChosen: isPicked });
    return [
      section({ columns, rows: stalled, isChosen: isPicked, notes: notesOnTasks(all) }),
      ...(showsIdle ? [ofIdle] : []),
    ];
  },
};
