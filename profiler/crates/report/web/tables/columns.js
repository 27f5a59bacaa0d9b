// What the report's tables have in common.

/** @import { Members, Selection } from "../model/selection.js" */
/** @import { ViewStacks } from "../model/stacks.js" */
/** @import { ThreadTimes } from "../model/threads.js" */
/** @import { Changes } from "../page/address.js" */
/** @import { Column, Section } from "../page/table.js" */

import { report } from "../model/recording.js";
import { NO_ZOOM, state } from "../page/address.js";
import { amount, duration, share, toMicrosecond } from "../page/format.js";

/**
 * @typedef {object} TableInput
 * @property {Selection} selection
 * @property {boolean} showsIdle
 * @property {() => ViewStacks} stacks
 * @property {() => ThreadTimes} times
 */
/**
 * A row that can be chosen as a filter.
 * @typedef {object} Pickable
 * @property {string} key It starts with its table's name.
 * @property {string} label
 * @property {() => Members} members
 */
/**
 * @typedef {object} TableView
 * @property {string} name As the address and `html_table` have it.
 * @property {(input: TableInput) => Section[]} sections
 * @property {(selection: Selection, showsIdle: boolean) => Pickable[]} [rows]
 * @property {string[]} [rowViews] Those that have its rows' events, if they are not waits.
 */

/**
 * @param {Pickable} row
 * @param {string} view
 * @returns {Changes}
 */
export function pick({ key }, view) {
  return { row: key, view, lanes: "", ...NO_ZOOM };
}

/** @param {Pickable} row */
export function isPicked({ key }) {
  return key === state.row;
}

/**
 * @template Row
 * @param {string} heading
 * @param {(row: Row) => number | null} value
 * @param {(value: number, row: Row) => string} format
 * @returns {Column<Row>}
 */
export function figure(heading, value, format = duration) {
  const text = (/** @type {Row} */ row) => {
    const found = value(row);
    return found === null ? "-" : format(found, row);
  };
  return { heading, value, text };
}

/**
 * A weight in a view, with its share.
 * @template Row
 * @param {string} heading
 * @param {(row: Row) => number} value
 * @param {ViewStacks} stacks
 * @param {number} all
 * @returns {Column<Row>[]}
 */
export function weightColumns(heading, value, stacks, all = stacks.total) {
  return [
    figure(heading, value, (weight) => amount(weight, stacks.view, report.isFolded)),
    figure(`${heading} %`, value, (weight) => share(weight, all)),
  ];
}

/**
 * "(93%)" after a text, or nothing for about the whole.
 * @param {string} text
 * @param {number} part
 * @param {number} all
 */
export function withShare(text, part, all) {
  const percent = Math.round((100 * toMicrosecond(part)) / toMicrosecond(all));
  return percent < 100 ? `${text} (${percent}%)` : text;
}

/**
 * The note on a view's figures where they may be too low, and what stands before each total then.
 * @param {string} view
 */
export function partialOf(view) {
  const note = report.views.find((it) => it.name === view)?.partial;
  return { notes: note ? [note] : [], mark: note ? "≥" : "" };
}
