// How many threads ran and stalled over time, and the choice of a range.

import { find, surface, themeValue } from "./dom.js";
import { marginOf, variancePerNs } from "./margin.js";
import { data, forEachRun, formatTime, IDLE, RUNNING, sliceCount, timeOf } from "./model.js";

const AXIS_HEIGHT = 16;
const LABEL_HEIGHT = 17;
const TICK_WIDTH = 90;

export class Timeline {
  canvas = find("#timeline", HTMLCanvasElement);
  status = find("#range", HTMLElement);
  /** The nanoseconds running and stalled, by slice. */
  lanes = [new Float64Array(sliceCount), new Float64Array(sliceCount)];
  /** The variances of those, each of which is for its slice alone. */
  variances = [new Float64Array(sliceCount), new Float64Array(sliceCount)];
  /** @type {[number, number] | null} The slices where a selection began and where it is now. */
  ends = null;

  /** @param {() => void} changed */
  constructor(changed) {
    this.changed = changed;
    this.canvas.addEventListener("pointerdown", (event) => {
      this.canvas.setPointerCapture(event.pointerId);
      this.ends = [this.sliceAt(event), this.sliceAt(event)];
      this.draw();
    });
    this.canvas.addEventListener("pointermove", (event) => {
      if (this.ends && this.canvas.hasPointerCapture(event.pointerId)) {
        this.ends[1] = this.sliceAt(event);
        this.draw();
      } else {
        this.describe([this.sliceAt(event), this.sliceAt(event) + 1]);
      }
    });
    this.canvas.addEventListener("lostpointercapture", changed);
    this.canvas.addEventListener("pointerleave", () => this.describe(this.range()));
    this.canvas.addEventListener("dblclick", () => this.selectAll());
    this.canvas.addEventListener("keydown", (event) => this.press(event));
    addEventListener("resize", () => this.draw());
  }

  /** @returns {[number, number]} The first slice, and the one after the last. */
  range() {
    return this.ends ? [Math.min(...this.ends), Math.max(...this.ends) + 1] : [0, sliceCount];
  }

  selectAll() {
    this.ends = null;
    this.changed();
  }

  /** @param {(row: number) => boolean} isShown */
  show(isShown) {
    for (const lane of [...this.lanes, ...this.variances]) lane.fill(0);
    forEachRun((row, first, end, each) => {
      const state = data.rows.state[row];
      if (state >= IDLE || !isShown(row)) return;
      const lane = Number(state !== RUNNING);
      for (let slice = first; slice < end; slice++) {
        this.lanes[lane][slice] += each;
        this.variances[lane][slice] += each * variancePerNs(row, [slice, slice + 1]);
      }
    });
    this.draw();
  }

  /**
   * On average.
   * @param {Float64Array} lane
   * @param {[number, number]} range
   */
  threads(lane, [from, to]) {
    return lane.subarray(from, to).reduce((a, b) => a + b, 0) / (timeOf(to) - timeOf(from) || 1);
  }

  /**
   * That of the average number of threads.
   * @param {number} lane
   * @param {[number, number]} range
   */
  margin(lane, [from, to]) {
    const variance = this.variances[lane].subarray(from, to).reduce((a, b) => a + b, 0);
    const margin = marginOf(variance) / (timeOf(to) - timeOf(from) || 1);
    return Math.min(margin, this.threads(this.lanes[lane], [from, to]));
  }

  draw() {
    const { context, width, height } = surface(this.canvas);
    /** @type {(slice: number) => number} */
    const x = (slice) => (width * (timeOf(slice) - data.startNs)) / (data.endNs - data.startNs);
    const [from, to] = this.range();
    const names = data.views.includes("off-cpu") ? ["running", "stalled"] : ["running"];
    const laneHeight = (height - AXIS_HEIGHT) / names.length;
    names.forEach((name, index) => {
      const values = this.lanes[index].map((_, at) =>
        this.threads(this.lanes[index], [at, at + 1]),
      );
      const [most, bottom] = [Math.max(...values), (index + 1) * laneHeight];
      context.fillStyle = themeValue(name);
      values.forEach((value, slice) => {
        const left = Math.round(x(slice));
        context.globalAlpha = from <= slice && slice < to ? 0.5 : 0.14;
        // What is within the margin is drawn only once, and so stays pale.
        for (const threads of [value, value - this.margin(index, [slice, slice + 1])]) {
          const tall = ((laneHeight - LABEL_HEIGHT) * threads) / Math.max(most, 1);
          context.fillRect(left, bottom - tall, Math.round(x(slice + 1)) - left, tall);
        }
      });
      context.globalAlpha = 1;
      context.fillStyle = themeValue("text");
      context.fillText(`${name}, up to ${most.toFixed(1)}`, 4, bottom - laneHeight + 9);
    });
    context.fillStyle = context.strokeStyle = themeValue("faint");
    const stride = [1, 2, 4, 10, 20, 40, 100].find((it) => x(it) >= TICK_WIDTH) ?? sliceCount;
    for (let slice = 0; slice < sliceCount; slice += stride) {
      context.fillRect(x(slice), height - AXIS_HEIGHT, 1, 6);
      const withoutDate = formatTime(slice).replace(/.*T/, "");
      context.fillText(withoutDate, x(slice) + 3, height - AXIS_HEIGHT / 2 + 1);
    }
    if (this.ends)
      context.strokeRect(x(from) + 0.5, 0.5, x(to) - x(from) - 1, height - AXIS_HEIGHT);
    this.describe(this.range());
  }

  /** @param {[number, number]} range */
  describe(range) {
    const [running, stalled] = this.lanes.map((lane, index) => {
      const margin = this.margin(index, range);
      return (
        this.threads(lane, range).toFixed(2) + (margin < 0.005 ? "" : ` ±${margin.toFixed(2)}`)
      );
    });
    const waits = data.views.includes("off-cpu") ? ` and ${stalled} stalled` : "";
    const hint = this.ends ? "" : " Drag to select a range.";
    const [from, to] = range.map(formatTime);
    this.status.textContent = `From ${from} to ${to}, ${running} threads ran${waits} on average.${hint}`;
  }

  /** @param {PointerEvent} event */
  sliceAt({ offsetX }) {
    const sinceStart = (offsetX / this.canvas.clientWidth) * (data.endNs - data.startNs);
    return clamped(Math.floor(sinceStart / data.stepNs));
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    /** @type {Record<string, number>} */
    const moves = {
      ArrowLeft: -1,
      ArrowRight: 1,
      PageUp: -10,
      PageDown: 10,
      Home: -sliceCount,
      End: sliceCount,
    };
    if (event.key === "Escape") return this.selectAll();
    if (!(event.key in moves)) return;
    event.preventDefault();
    const slice = clamped((this.ends?.[1] ?? -1) + moves[event.key]);
    this.ends = [event.shiftKey ? (this.ends?.[0] ?? 0) : slice, slice];
    this.changed();
  }
}

/** @param {number} slice */
function clamped(slice) {
  return Math.max(0, Math.min(slice, sliceCount - 1));
}
