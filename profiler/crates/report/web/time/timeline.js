// How many threads ran and stalled over the whole report, and the choice of a range.

/** @import { Range } from "../data.d.ts" */
/** @import { Selection } from "../model/selection.js" */

import { cutVariance, marginOf, sampleWeightOf } from "../model/margin.js";
import { partIn, waitIn } from "../model/placement.js";
import {
  contexts,
  endOf,
  hasTasks,
  isWhole,
  report,
  sourceNamed,
  waits,
} from "../model/recording.js";
import { go } from "../page/address.js";
import { Palette } from "../page/colours.js";
import { memoized } from "../page/data.js";
import { find, surface } from "../page/dom.js";
import {
  AXIS_HEIGHT,
  drawAxis,
  formatTime,
  rangeFields,
  rounded,
  roundStep,
  watchDrags,
} from "./axis.js";

const MAX_SLICES = 240;
const [START, END] = report.range;
const STEP = roundStep(Math.max((END - START) / MAX_SLICES, 1e6));
const FIRST = rounded(START, STEP, Math.floor);
/** The last may have a sliver more. */
const SLICES = Math.max(1, Math.ceil((END - FIRST - STEP / 8) / STEP));

/** @type {(slice: number) => number} */
const timeOf = (slice) => (slice < SLICES ? Math.max(START, FIRST + slice * STEP) : END);
/** @type {(ns: number) => number} */
const sliceAt = (ns) => Math.max(0, Math.min(Math.floor((ns - FIRST) / STEP), SLICES - 1));

/** The time in one state, by slice. */
class Levels {
  ns = new Float64Array(SLICES);
  variances = new Float64Array(SLICES);

  /**
   * @param {string} name
   * @param {string} subject
   */
  constructor(name, subject = "threads") {
    this.name = name;
    this.subject = subject;
  }

  /**
   * @param {Selection} selection
   * @param {string} name Of a source.
   */
  addEvents(selection, name) {
    const source = sourceNamed(name);
    const { start, span, weight, sampleWeight, scale } = source.events;
    selection.parts(source).forEach((part, event) => {
      const last = part > 0 ? sliceAt(start[event] + span[event] - 1) : -1;
      for (let slice = sliceAt(start[event]); slice <= last; slice++) {
        const ns =
          part *
          weight[event] *
          partIn(start[event], span[event], timeOf(slice), timeOf(slice + 1));
        this.ns[slice] += ns;
        this.variances[slice] += ns * (sampleWeight[event] + (scale[event] - 1) * weight[event]);
      }
    });
  }

  /**
   * @param {Selection} selection
   * @param {boolean} isOfTasks
   */
  addStalls(selection, isOfTasks) {
    // An error in a site's split that all slices share makes none of them stand out.
    const unsure = selection.sites.ns.map(() => 1);
    for (const context of selection.shownContexts(false)) {
      const site = contexts.site[context];
      if (site !== null) unsure[site] -= selection.sums.ns[context] / selection.sites.ns[site];
    }
    selection.waitWeights.forEach((weight, wait) => {
      const context = waits.context[wait];
      if (weight === 0 || !selection.isShown[context] || contexts.isIdle[context]) return;
      if (contexts.isOfTasks[context] !== isOfTasks) return;
      const site = selection.splitSite(context, true);
      const each =
        sampleWeightOf(wait) +
        (site === null ? 0 : Math.max(unsure[site], 0) * waits.borrowed[wait]);
      for (
        let slice = sliceAt(waits.start[wait]), last = sliceAt(endOf(wait) - 1);
        slice <= last;
        slice++
      ) {
        const ns = waits.scale[wait] * waitIn(wait, timeOf(slice), timeOf(slice + 1));
        this.ns[slice] += ns;
        this.variances[slice] += ns * each + cutVariance(wait, ns);
      }
    });
  }

  /**
   * The mean number of threads, and its margin.
   * @param {number} slice
   */
  threads(slice) {
    const [ns, length] = [this.ns[slice], timeOf(slice + 1) - timeOf(slice) || 1];
    return [ns / length, Math.min(marginOf(this.variances[slice]), ns) / length];
  }
}

const levelsOf = memoized((/** @type {Selection} */ selection) => {
  const [running, stalled] = [new Levels("running"), new Levels("stalled")];
  for (const name of ["samples", "unsampled"]) running.addEvents(selection, name);
  stalled.addEvents(selection, "shortWaits");
  stalled.addStalls(selection, false);
  if (!hasTasks) return report.hasWaits ? [running, stalled] : [running];
  const tasks = new Levels("stalled", "tasks");
  tasks.addStalls(selection, true);
  return [running, stalled, tasks];
});

export class Timeline {
  canvas = find("#timeline", HTMLCanvasElement);
  /** @type {Levels[]} */
  levels = [];
  range = report.range;
  /** The slices where the keyboard's selection began and where it is now. */
  ends = [-1, -1];

  constructor() {
    const { canvas } = this;
    const sliceUnder = (/** @type {MouseEvent} */ event) =>
      sliceAt(START + ((END - START) * event.offsetX) / canvas.clientWidth);
    canvas.hidden = false;
    canvas.classList.toggle("with-tasks", hasTasks);
    watchDrags(canvas, {
      shown: () => report.range,
      preview: (range) => this.draw(range ?? this.range),
      drag: (range) => go(rangeFields(...range)),
      click: (event) => this.select(sliceUnder(event), sliceUnder(event), ""),
    });
    canvas.addEventListener("pointermove", (event) => {
      canvas.title = this.describe(sliceUnder(event));
    });
    canvas.addEventListener("dblclick", () => go(rangeFields(START, END)));
    canvas.addEventListener("keydown", (event) => this.press(event));
    new ResizeObserver(() => this.draw(this.range)).observe(canvas);
  }

  /**
   * @param {Selection} whole The selection, but over all of the time.
   * @param {Range} range
   */
  show(whole, range) {
    [this.levels, this.range] = [levelsOf(whole), range];
    this.draw(range);
  }

  /** @param {Range} range */
  draw(range) {
    const [{ context, width, height }, palette] = [surface(this.canvas), new Palette()];
    const x = (/** @type {number} */ ns) => Math.round((width * (ns - START)) / (END - START));
    const tall = (height - AXIS_HEIGHT) / this.levels.length;
    this.levels.forEach((levels, nth) => {
      const all = Array.from(levels.ns, (_, slice) => levels.threads(slice));
      const [most, bottom] = [Math.max(...all.map(([threads]) => threads)), (nth + 1) * tall];
      context.fillStyle = palette.ofGroup(levels.name, 0, 1.3);
      all.forEach(([threads, margin], slice) => {
        const [left, right] = [x(timeOf(slice)), x(timeOf(slice + 1))];
        // What is within the margin stays pale.
        for (const [value, alpha] of [
          [threads, 0.45],
          [threads - margin, 1],
        ]) {
          const bar = ((tall - 1) * value) / Math.max(most, 1);
          context.globalAlpha = alpha;
          context.fillRect(left, bottom - bar, right - left, bar);
        }
      });
      context.globalAlpha = 0.65;
      context.globalCompositeOperation = "destination-out";
      context.fillRect(0, bottom - tall, x(range[0]), tall);
      context.fillRect(x(range[1]), bottom - tall, width, tall);
      Object.assign(context, {
        globalAlpha: 1,
        globalCompositeOperation: "source-over",
        fillStyle: palette.text,
      });
      context.fillText(
        `${levels.name}, up to ${most.toFixed(1)} ${levels.subject}`,
        4,
        bottom - tall + 9,
      );
    });
    drawAxis(context, palette, report.range, width, height - AXIS_HEIGHT);
    if (isWhole(range)) return;
    Object.assign(context, { strokeStyle: palette.accent, lineWidth: 2 });
    context.strokeRect(x(range[0]), 1, x(range[1]) - x(range[0]), height - AXIS_HEIGHT - 1);
  }

  /** @param {number} slice */
  describe(slice) {
    const levels = this.levels.map((it) => {
      const [threads, margin] = it.threads(slice);
      return `${threads.toFixed(2)}${margin < 0.005 ? "" : ` ±${margin.toFixed(2)}`} ${it.name} ${it.subject}`;
    });
    const [from, to] = [slice, slice + 1].map((it) => formatTime(timeOf(it), STEP));
    return `From ${from} to ${to}: ${levels.join(", ")}. Drag to select a range.`;
  }

  /**
   * @param {number} first
   * @param {number} last
   * @param {string} gesture
   */
  select(first, last, gesture) {
    this.ends = [first, last];
    go(rangeFields(timeOf(Math.min(first, last)), timeOf(Math.max(first, last) + 1)), gesture);
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    /** @type {Record<string, number>} */
    const moves = {
      ArrowLeft: -1,
      ArrowRight: 1,
      PageUp: -10,
      PageDown: 10,
      Home: -SLICES,
      End: SLICES,
    };
    if (event.altKey || (event.key !== "Escape" && !(event.key in moves))) return;
    event.preventDefault();
    if (event.key === "Escape") return go(rangeFields(START, END));
    const shown = isWhole(this.range)
      ? [0, -1]
      : [sliceAt(this.range[0]), sliceAt(this.range[1] - 1)];
    const [first, last] =
      shown[0] === this.ends[1] && shown[1] === this.ends[0] ? this.ends : shown;
    const slice = Math.max(0, Math.min(last + moves[event.key], SLICES - 1));
    this.select(event.shiftKey ? first : slice, slice, "timeline");
  }
}
