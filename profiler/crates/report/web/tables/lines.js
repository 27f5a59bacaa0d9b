// The weight of each line of source. It follows `src/views/lines/figures.rs`.

/** @import { ViewStacks } from "../model/stacks.js" */
/** @import { Column } from "../page/table.js" */
/** @import { TableView } from "./columns.js" */

import { callersOf, firstFrames, frameNames, leafOf, userStack } from "../model/frames.js";
import { report } from "../model/recording.js";
import { memoized, textOf, texts } from "../page/data.js";
import { make } from "../page/dom.js";
import { names } from "../page/names.js";
import { paragraph, section } from "../page/table.js";
import { weightColumns } from "./columns.js";

const MAX_NOTES = 3;
const { frames, lines } = report;
const hasText = lines.text.some((it) => it !== null) || lines.note.some((it) => it !== null);
/** By frame; -1 for none. */
const lineOf = Int32Array.from(frames.line, (line) => line ?? -1);
/** By line: its function, as the table of functions names it. */
const functionOf = new Int32Array(lines.file.length);
lineOf.forEach((line, frame) => {
  if (line >= 0) functionOf[line] = names.function[frameNames[frame]];
});

export const hasLines = lines.file.length > 0;

const weightsOf = memoized((/** @type {ViewStacks} */ stacks) => {
  const [own, total] = [new Float64Array(lines.file.length), new Float64Array(lines.file.length)];
  const countedIn = new Int32Array(total.length).fill(-1);
  stacks.weights.forEach((ns, nth) => {
    const [all, isRunning] = stacks.threadStacks(nth);
    // Every wait ends in the scheduler, so its own line is the last in user code.
    const leaf = isRunning ? all[all.length - 1] : userStack(all[all.length - 1]);
    const ownLine = leaf > 0 ? lineOf[firstFrames[leafOf[leaf] + 1] - 1] : -1;
    if (ownLine >= 0) own[ownLine] += ns;
    for (const stack of all) {
      for (let at = stack; at > 0; at = callersOf[at]) {
        for (let frame = firstFrames[leafOf[at]]; frame < firstFrames[leafOf[at] + 1]; frame++) {
          const line = lineOf[frame];
          if (line < 0 || countedIn[line] === nth) continue;
          countedIn[line] = nth;
          total[line] += ns;
        }
      }
    }
  });
  const all = [...total.keys()].filter((line) => total[line] > 0);
  return { own, total, all: all.sort((a, b) => own[b] - own[a] || total[b] - total[a]) };
});

/**
 * @param {ViewStacks} stacks
 * @param {number[]} rows
 * @param {Column<number>[]} more
 */
function tableOf(stacks, rows, more) {
  const { own, total } = weightsOf(stacks);
  const source = (/** @type {number} */ line) => textOf(lines.text[line]).trim();
  /** @type {Column<number>[]} */
  const columns = [
    ...weightColumns("Self", (/** @type {number} */ line) => own[line], stacks),
    ...weightColumns("Total", (/** @type {number} */ line) => total[line], stacks),
    {
      heading: "Line",
      text: (line) => `${textOf(lines.file[line]).split("/").at(-1)}:${lines.number[line]}`,
      title: (line) => textOf(lines.file[line]),
    },
    ...more,
  ];
  if (hasText)
    columns.push({
      heading: "Source",
      text: source,
      picture: (line) => make("span", "source", source(line)),
    });
  const notes = [...new Set(rows.flatMap((line) => textOf(lines.note[line]) || []))].slice(
    0,
    MAX_NOTES,
  );
  return {
    columns,
    rows,
    notes: hasText ? notes : ["With --source, the report has the text of these lines."],
  };
}

/**
 * @param {ViewStacks} stacks
 * @param {string} name
 */
export function linesOfFunction(stacks, name) {
  const text = texts.indexOf(name);
  const rows = weightsOf(stacks).all.filter((line) => functionOf[line] === text);
  if (rows.length === 0) return paragraph("No lines are known for it here.", "note half");
  return section({ ...tableOf(stacks, rows, []), width: "wide", isDetail: true });
}

/** @type {TableView} */
export const LINES = {
  name: "lines",
  sections({ stacks }) {
    /** @type {Column<number>} */
    const ofFunction = {
      heading: "Function",
      text: (line) => textOf(lines.function[line]),
      link: (line) => ({ function: texts[functionOf[line]], table: "function", sort: "" }),
    };
    return [section(tableOf(stacks(), weightsOf(stacks()).all, [ofFunction]))];
  },
};
