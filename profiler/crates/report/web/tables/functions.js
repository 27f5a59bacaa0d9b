// Each function's self and total weight; and one function's callers, callees and lines.

/** @import { ViewStacks } from "../model/stacks.js" */
/** @import { Column } from "../page/table.js" */
/** @import { TableView } from "./columns.js" */

import { callsOf, functionWeights, isFocusable, nameOfFunction } from "../model/call_chains.js";
import { report } from "../model/recording.js";
import { NO_ZOOM, state } from "../page/address.js";
import { button, copy, make } from "../page/dom.js";
import { amount, share } from "../page/format.js";
import { section } from "../page/table.js";
import { weightColumns } from "./columns.js";
import { hasLines, linesOfFunction } from "./lines.js";

/**
 * Opens a function, and keeps only the stacks that have it. One that is only in the causes of others can't
 * be a filter, as `--focus` chooses the waiter.
 * @param {ViewStacks} stacks
 */
function linker(stacks) {
  const canFocus = isFocusable(stacks);
  return (/** @type {number} */ id) => {
    const opened = {
      function: nameOfFunction(id),
      table: "function",
      sort: "",
      view: stacks.view.name,
    };
    const isLabel = id % 2 === 1;
    return isLabel
      ? null
      : canFocus(id)
        ? { ...opened, focus: opened.function, ...NO_ZOOM }
        : opened;
  };
}

/** @type {TableView} */
export const FUNCTIONS = {
  name: "functions",
  sections(shown) {
    const stacks = shown.stacks();
    const { own, total, all } = functionWeights(stacks);
    /** @type {Column<number>[]} */
    const columns = [
      ...weightColumns("Self", (/** @type {number} */ id) => own[id], stacks),
      ...weightColumns("Total", (/** @type {number} */ id) => total[id], stacks),
      {
        heading: stacks.isOfWakers ? "Woken by" : "Function",
        text: nameOfFunction,
        link: linker(stacks),
      },
    ];
    return [section({ columns, rows: all })];
  },
};

/** @typedef {{ side: string, id: number | null, ns: number }} Call */

/** @type {TableView} */
export const FUNCTION = {
  name: "function",
  sections(shown) {
    const [stacks, name] = [shown.stacks(), state.function];
    const [{ own, total, callers, callees }, link] = [callsOf(stacks, name), linker(stacks)];
    /** @type {(side: string, calls: Map<number, number>) => Call[]} */
    const listed = (side, calls) =>
      [...calls].map(([id, ns]) => ({ side, id, ns })).sort((a, b) => b.ns - a.ns);
    const itself = own > 0 ? [{ side: "itself", id: null, ns: own }] : [];
    /** @type {Column<Call>[]} */
    const columns = [
      ...weightColumns("Weight", (/** @type {Call} */ it) => it.ns, stacks, total),
      { heading: "Side", text: (it) => it.side },
      {
        heading: "Function",
        text: ({ id }) => (id === null ? "" : nameOfFunction(id)),
        link: ({ id }) => (id === null ? null : link(id)),
      },
    ];
    const title = () => {
      const whole = make("span", "", name);
      const weight = `${amount(total, stacks.view, report.isFolded)}, ${share(total, stacks.total)}: `;
      return make(
        "h2",
        "",
        weight,
        whole,
        button("Copy name", "beside-title", () => copy(whole)),
      );
    };
    const rows = [...listed("called by", callers), ...itself, ...listed("calls", callees)];
    const calls = section({ columns, rows, width: "half", isDetail: true });
    return [title, calls, ...(hasLines ? [linesOfFunction(stacks, name)] : [])];
  },
};
