// Showing tables: sorted by any column, narrowed by the search, and some rows at a time.

/** @import { Changes } from "./address.js" */
/** @import { Search } from "./search.js" */

import { go, state } from "./address.js";
import { button, make } from "./dom.js";
import { thousands } from "./format.js";
import { shortened } from "./shorten.js";

const ROWS_AT_ONCE = 50;
const LONGEST_WHOLE_NAME = 60;
const LONGEST_WORD = 10;

/**
 * Its cells are worked out only when they are shown, sorted by or searched.
 * @template Row
 * @typedef {object} Column
 * @property {string} heading
 * @property {(row: Row) => string} text
 * @property {(row: Row) => number | null} [value] Only a figure has one.
 * @property {(row: Row) => Changes | null} [link]
 * @property {(row: Row) => string} [title]
 * @property {(row: Row) => Node} [picture] It stands for the text.
 */
/**
 * @template Row
 * @typedef {object} Table
 * @property {Column<Row>[]} columns
 * @property {Row[]} rows
 * @property {string} [title]
 * @property {(row: Row) => boolean} [isChosen]
 * @property {"half" | "wide"} [width] With one, another may stand beside it.
 * @property {boolean} [isDetail] It is about something that was found, so the search leaves it whole.
 * @property {string[]} [notes]
 */
/** @typedef {(search: Search | null) => HTMLElement} Section A part of the tables' panel. */

/**
 * @param {string} text
 * @param {string} className
 * @returns {Section}
 */
export function paragraph(text, className) {
  return () => make("p", className, text);
}

/**
 * @template Row
 * @param {Table<Row>} table
 * @returns {Section}
 */
export function section(table) {
  return (search) => {
    const rows = sorted(table, table.isDetail ? table.rows : matching(table, search));
    const body = make("tbody", "");
    const more = button("", "", () => showUpTo(2 * body.rows.length));
    const showUpTo = (/** @type {number} */ count) => {
      body.append(...rows.slice(body.rows.length, count).map((row) => line(table, row)));
      more.textContent = `Show more of ${thousands(rows.length)}`;
      more.hidden = body.rows.length === rows.length;
    };
    showUpTo(ROWS_AT_ONCE + rows.findIndex((it) => table.isChosen?.(it)) + 1);
    const head = make("thead", "", make("tr", "", ...table.columns.map(heading)));
    const none = table.rows.length > 0 ? "None match the search." : "None.";
    const notes = [...(rows.length > 0 ? [] : [none]), ...(table.notes ?? [])];
    return make(
      "div",
      table.width ?? "",
      table.title ? make("h2", "", table.title) : "",
      rows.length > 0 ? make("table", "", head, body) : "",
      more,
      ...notes.map((it) => make("p", "note", it)),
    );
  };
}

/**
 * @template Row
 * @param {Table<Row>} table
 * @param {Search | null} search
 */
function matching({ columns, rows }, search) {
  const words = columns.filter((it) => !it.value);
  return search ? rows.filter((row) => words.some((it) => search.test(it.text(row)))) : rows;
}

/**
 * `sort` is a heading, after a minus for the greatest first.
 * @template Row
 * @param {Table<Row>} table
 * @param {Row[]} rows
 */
function sorted({ columns }, rows) {
  const column = columns.find((it) => it.heading === state.sort.replace(/^-/, ""));
  if (!column) return rows;
  const sign = state.sort.startsWith("-") ? -1 : 1;
  const keys = rows.map((row) =>
    column.value ? (column.value(row) ?? -Infinity) : column.text(row).toLowerCase(),
  );
  const order = [...rows.keys()].sort(
    (a, b) => sign * (Number(keys[a] > keys[b]) - Number(keys[a] < keys[b])),
  );
  return order.map((at) => rows[at]);
}

/** @param {{ heading: string, value?: unknown }} column */
function heading({ heading, value }) {
  const [first, second] = value ? [`-${heading}`, heading] : [heading, `-${heading}`];
  const sort = () => go({ sort: state.sort === first ? second : first });
  const cell = make("th", value ? "figure" : "", button(heading, "", sort));
  if (state.sort === heading) cell.ariaSort = "ascending";
  if (state.sort === `-${heading}`) cell.ariaSort = "descending";
  return cell;
}

/**
 * @template Row
 * @param {Table<Row>} table
 * @param {Row} row
 */
function line({ columns, isChosen }, row) {
  const cells = columns.map((column) => {
    const [text, value, link] = [column.text(row), column.value?.(row), column.link?.(row)];
    const content = column.picture?.(row) ?? abbreviated(text);
    const kind = column.value ? "figure" : text.length <= LONGEST_WORD ? "word" : "";
    const cell = make("td", kind, link && text ? button(content, "link", () => go(link)) : content);
    cell.dataset.heading = column.heading;
    if (typeof value === "number") cell.dataset.value = String(value);
    if (column.title) cell.title = column.title(row);
    return cell;
  });
  const made = make("tr", "", ...cells);
  if (isChosen?.(row)) made.ariaCurrent = "true";
  return made;
}

/** @param {string} text */
function abbreviated(text) {
  const short = text.length > LONGEST_WHOLE_NAME ? shortened(text) : text;
  return short === text ? text : Object.assign(make("abbr", "", short), { title: text });
}
