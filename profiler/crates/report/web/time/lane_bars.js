// Drawing one lane. Each column of pixels is shared among the states by their time in it.

/** @import { Selection } from "../model/selection.js" */
/** @import { Palette } from "../page/colours.js" */
/** @import { Stretch } from "./lane_list.js" */

import { indexBy } from "../model/groups.js";
import { identityCount, waitsOfIdentity } from "../model/placement.js";
import {
  contexts,
  endOf,
  hasKnownTimes,
  kindOf,
  kinds,
  report,
  sourceNamed,
  threads,
  waits,
  weightOf,
} from "../model/recording.js";
import { textOf } from "../page/data.js";
import { fitted } from "../page/shorten.js";
import { doing } from "../tables/cause.js";

export const LANE_HEIGHT = 20;
export const STATES = ["running", "runnable", "stalled", "idle"];
const [RUNNING, RUNNABLE, STALLED, IDLE] = STATES.keys();
const BAR_HEIGHT = LANE_HEIGHT - 3;
const LEAST_LABEL_WIDTH = 40;
const LEAST_PARTED_WIDTH = 4;
const ESTIMATED_ALPHA = 0.5;

const SOURCES = Object.entries({ samples: RUNNING, unsampled: RUNNING, shortWaits: STALLED }).map(
  ([name, state]) => {
    const source = sourceNamed(name);
    const { thread } = source.events;
    return {
      source,
      state,
      of: indexBy(thread.length, (it) => threads.identity[thread[it]], identityCount),
    };
  },
);

/** @param {number} context */
function stateOf(context) {
  return contexts.isIdle[context] ? IDLE : kindOf(context).wantsCpu ? RUNNABLE : STALLED;
}

/**
 * A thread's waits in the selection.
 * @param {Selection} selection
 * @param {number} identity
 */
export function waitsInLane({ waitWeights, isShown }, identity) {
  return waitsOfIdentity(identity).filter(
    (it) => waitWeights[it] > 0 && isShown[waits.context[it]] === 1,
  );
}

export class LanePainter {
  /**
   * @param {{ context: CanvasRenderingContext2D, width: number }} surface
   * @param {Palette} palette
   * @param {Selection} selection
   */
  constructor({ context, width }, palette, selection) {
    this.context = context;
    this.width = width;
    this.palette = palette;
    this.selection = selection;
    this.scale = width / (selection.range[1] - selection.range[0]);
    /** By state and column: the part that is known to the nanosecond, and after those the part that is not. */
    this.columns = [...STATES, ...STATES].map(() => new Float32Array(width));
  }

  /** @param {number} ns */
  x(ns) {
    return Math.max(0, Math.min((ns - this.selection.range[0]) * this.scale, this.width));
  }

  /**
   * @param {number} layer
   * @param {number} start
   * @param {number} end
   * @param {number} density How many threads are in that state meanwhile.
   */
  add(layer, start, end, density) {
    const [left, right] = [this.x(start), this.x(end)];
    for (let x = Math.floor(left); x < right; x++) {
      this.columns[layer][x] += density * (Math.min(x + 1, right) - Math.max(x, left));
    }
  }

  /**
   * @param {number} identity
   * @param {Selection} whole The selection over all of the time, as a sample outside the range may reach into it.
   * @param {number} top
   */
  thread(identity, whole, top) {
    const own = waitsInLane(this.selection, identity);
    for (const column of this.columns) column.fill(0);
    for (const wait of own) {
      const [start, end, state] = [waits.start[wait], endOf(wait), stateOf(waits.context[wait])];
      const known = hasKnownTimes(wait) ? end - start : 0;
      const rest = weightOf(wait) * waits.scale[wait] - known;
      if (known > 0) this.add(state, start, end, 1);
      // A sampled wait stands for others around it.
      const reach = Math.max(0, (rest + known - (end - start)) / 2) * Number(known > 0);
      if (rest > 0)
        this.add(
          STATES.length + state,
          start - reach,
          end + reach,
          rest / (end - start + 2 * reach),
        );
    }
    for (const { source, state, of } of SOURCES) {
      const [parts, { start, span, weight }] = [whole.parts(source), source.events];
      for (const event of of(identity)) {
        const ns = parts[event] * weight[event];
        const [middle, half] = [
          start[event] + span[event] / 2,
          (span[event] > 1 ? span[event] : ns) / 2,
        ];
        if (ns > 0) this.add(STATES.length + state, middle - half, middle + half, ns / (2 * half));
      }
    }
    this.fill(top);
    for (const wait of own.filter(hasKnownTimes)) {
      const label = () =>
        `${kindOf(waits.context[wait]).name} in ${textOf(contexts.place[waits.context[wait]])}`;
      this.annotate(waits.start[wait], endOf(wait), top, label);
    }
  }

  /**
   * What is estimated gets only the room that the known waits leave.
   * @param {number} top
   */
  fill(top) {
    const [{ columns, context }, count] = [this, STATES.length];
    const factors = [0, 1].map(() => new Float32Array(this.width));
    for (let x = 0; x < this.width; x++) {
      let [known, estimated] = [0, 0];
      for (let state = 0; state < count; state++) {
        known += columns[state][x];
        estimated += columns[count + state][x];
      }
      factors[0][x] = 1 / Math.max(known, 1);
      factors[1][x] = Math.min(1, Math.max(0, 1 - known) / (estimated || 1));
    }
    const filled = new Float32Array(this.width);
    for (const layer of STATES.flatMap((_, state) => [state, count + state])) {
      context.fillStyle = this.palette.ofGroup(STATES[layer % count], 0, 1.2);
      context.globalAlpha = layer > count ? ESTIMATED_ALPHA : 1;
      const factor = factors[Number(layer >= count)];
      // Columns that are alike make one rectangle.
      for (let x = 0, left = 0, low = 0, high = 0; x <= this.width; x++) {
        const from = x < this.width ? Math.round(filled[x] * BAR_HEIGHT) : 0;
        if (x < this.width) filled[x] += columns[layer][x] * factor[x];
        const to = x < this.width ? Math.round(filled[x] * BAR_HEIGHT) : 0;
        if (from === low && to === high) continue;
        if (high > low) context.fillRect(left, top + BAR_HEIGHT - high, x - left, high - low);
        [left, low, high] = [x, from, to];
      }
    }
    context.globalAlpha = 1;
  }

  /**
   * Parts a bar from the next, and names it, where there is room.
   * @param {number} start
   * @param {number} end
   * @param {number} top
   * @param {() => string} label
   */
  annotate(start, end, top, label) {
    const [{ context }, left, right] = [this, this.x(start), this.x(end)];
    if (right - left >= LEAST_PARTED_WIDTH)
      context.clearRect(Math.round(right) - 1, top, 1, BAR_HEIGHT);
    if (right - left < LEAST_LABEL_WIDTH) return;
    context.fillStyle = this.palette.text;
    context.fillText(
      fitted(context, label(), right - left - 7),
      left + 3,
      top + BAR_HEIGHT / 2 + 1,
    );
  }

  /**
   * What a thread of a chain did. Neighbours that are alike make one bar.
   * @param {Stretch[]} stretches
   * @param {number} top
   * @param {boolean} isEstimate
   */
  chain(stretches, top, isEstimate) {
    const { kind, place, stack } = report.steps;
    /** @type {{ from: number, to: number, group: string, label: string }[]} */
    const bars = [];
    for (const { from, to, step, ending } of stretches) {
      const waited = step === null ? null : kind[step];
      const group =
        step === null
          ? "other wait"
          : STATES[waited === null ? RUNNING : kinds[waited].wantsCpu ? RUNNABLE : STALLED];
      const label =
        step === null
          ? ending
          : `${stack[step] === 0 ? "" : `${textOf(place[step])}, `}${doing(waited)}`;
      const last = bars.at(-1);
      if (last?.label === label && from - last.to < 1) last.to = to;
      else bars.push({ from, to, group, label });
    }
    for (const { from, to, group, label } of bars) {
      this.context.fillStyle = this.palette.ofGroup(group, 0, 1.2);
      this.context.globalAlpha = isEstimate ? ESTIMATED_ALPHA : 1;
      this.context.fillRect(this.x(from), top, Math.max(this.x(to) - this.x(from), 1), BAR_HEIGHT);
      this.context.globalAlpha = 1;
      this.annotate(from, to, top, () => label);
    }
  }

  /**
   * @param {number} wait
   * @param {number} top
   * @param {string} colour
   */
  outline(wait, top, colour) {
    const [left, right] = [this.x(waits.start[wait]), this.x(endOf(wait))];
    Object.assign(this.context, { strokeStyle: colour, lineWidth: 2 });
    this.context.strokeRect(left, top, Math.max(right - left, 2), BAR_HEIGHT);
  }

  /**
   * From one lane's bar to another's.
   * @param {number} x
   * @param {number} fromTop
   * @param {number} toTop
   */
  arrow(x, fromTop, toTop) {
    const [{ context }, down] = [this, Math.sign(toTop - fromTop)];
    const [start, end] = [fromTop + BAR_HEIGHT / 2, toTop + BAR_HEIGHT / 2];
    context.fillStyle = this.palette.accent;
    context.fillRect(x - 1, start, 2, end - start - 4 * down);
    context.fill(new Path2D(`M${x} ${end}l-4 ${-7 * down}h8z`));
  }
}
