// The lanes: each thread's states over the selected range, and the choice of one wait. Only those in view are drawn.

/** @import { Selection } from "../model/selection.js" */
/** @import { ThreadTimes } from "../model/threads.js" */
/** @import { Lane } from "./lane_list.js" */

import { endOf, hasKnownTimes, report, waits } from "../model/recording.js";
import { go } from "../page/address.js";
import { Palette } from "../page/colours.js";
import { memoized } from "../page/data.js";
import { button, byId, find, refill, setScrollHeight, surface } from "../page/dom.js";
import { describeWait } from "../tables/wait.js";
import { AXIS_HEIGHT, drawAxis, rangeFields, rounded, roundStep, watchDrags } from "./axis.js";
import { LANE_HEIGHT, LanePainter, waitsInLane } from "./lane_bars.js";
import { chainLanes, threadLanes } from "./lane_list.js";

const INDENT = 10;
/** A click this many pixels from a wait chooses it. */
const REACH = 3;
const LEAST_ARROW_GAP = 30;
const WHEEL_INTERVAL_MS = 80;
const HINT =
  "Click a wait for its stack and its cause. Drag, or turn the wheel with Ctrl, to zoom.";

const allLanes = memoized(threadLanes);

export class Lanes {
  scroller = byId("lanes");
  canvas = find("#lanes canvas", HTMLCanvasElement);
  /** @type {Lane[]} */
  lanes = [];
  /** @type {ReturnType<typeof chainLanes> | null} */
  chain = null;
  /** @type {number | null} */
  chosen = null;
  /** The keyboard's lane and wait. */
  cursor = { identity: -1, wait: -1 };
  lastWheel = 0;

  /**
   * @param {Selection} selection
   * @param {ThreadTimes} whole
   */
  constructor(selection, whole) {
    this.selection = selection;
    this.whole = whole;
    const { canvas, scroller } = this;
    watchDrags(canvas, {
      shown: () => this.selection.range,
      preview: (range) => this.draw(range),
      drag: (range) => go(rangeFields(...range)),
      click: (event) => this.choose(this.waitAt(event)),
    });
    canvas.addEventListener("pointermove", (event) => this.describe(this.waitAt(event)));
    canvas.addEventListener("pointerleave", () => this.describe(null));
    canvas.addEventListener("wheel", (event) => this.turn(event), { passive: false });
    scroller.addEventListener("scroll", () => this.draw());
    scroller.addEventListener("keydown", (event) => event.target === scroller && this.press(event));
    scroller.addEventListener("focus", () => this.draw());
    byId("zoom-in").onclick = () => this.zoom(0.5, 0.5, "");
    byId("zoom-out").onclick = () => this.zoom(2, 0.5, "");
    new ResizeObserver(() => scroller.clientWidth > 0 && this.draw()).observe(scroller);
  }

  /**
   * @param {Selection} selection
   * @param {ThreadTimes} whole Of the selection over all of the time.
   * @param {number | null} chosen
   */
  show(selection, whole, chosen) {
    const [[from, to], before] = [
      selection.range,
      this.lanes[Math.floor(this.scroller.scrollTop / LANE_HEIGHT)],
    ];
    const isNew = chosen !== this.chosen || whole !== this.whole;
    Object.assign(this, { selection, whole, chosen });
    this.lanes = allLanes(whole).filter(({ life }) => !life || (life[0] < to && from < life[1]));
    this.chain = chosen === null ? null : chainLanes(selection, chosen, 3);
    const waiter = this.lanes.findIndex(
      (it) => it.identity !== undefined && it.identity === this.chain?.identity,
    );
    if (this.chain && waiter >= 0) this.lanes.splice(waiter + 1, 0, ...this.chain.lanes);
    setScrollHeight(this.scroller, AXIS_HEIGHT + this.lanes.length * LANE_HEIGHT);
    // Lanes come and go with the range and the chain, and those in view are to stay there.
    const stays = this.lanes.indexOf(before);
    if (stays >= 0)
      this.scroller.scrollTop = stays * LANE_HEIGHT + (this.scroller.scrollTop % LANE_HEIGHT);
    if (isNew && this.chain && waiter >= 0) {
      this.cursor = { identity: this.chain.identity, wait: chosen ?? -1 };
      this.reveal(waiter + this.chain.lanes.length);
      this.reveal(waiter);
    }
    this.draw();
    this.describe(null);
  }

  /** @param {number} lane */
  reveal(lane) {
    const least = AXIS_HEIGHT + (lane + 1) * LANE_HEIGHT - this.scroller.clientHeight;
    this.scroller.scrollTop = Math.min(
      lane * LANE_HEIGHT,
      Math.max(this.scroller.scrollTop, least),
    );
  }

  /** @param {number} lane */
  topOf(lane) {
    return AXIS_HEIGHT + 1 + lane * LANE_HEIGHT - this.scroller.scrollTop;
  }

  /** @param {[number, number] | null} dragged */
  draw(dragged = null) {
    setScrollHeight(this.scroller, AXIS_HEIGHT + this.lanes.length * LANE_HEIGHT);
    const [drawn, palette] = [surface(this.canvas), new Palette()];
    const [{ context, width, height }, painter] = [
      drawn,
      new LanePainter(drawn, palette, this.selection),
    ];
    const first = Math.floor(this.scroller.scrollTop / LANE_HEIGHT);
    const visible = this.lanes.slice(first, first + height / LANE_HEIGHT + 1);
    visible.forEach(({ identity, stretches }, nth) => {
      const top = this.topOf(first + nth);
      if (identity !== undefined) painter.thread(identity, this.whole.selection, top);
      if (stretches) painter.chain(stretches, top, this.chain?.isEstimate === true);
      if (identity === undefined || identity !== this.cursor.identity) return;
      context.fillStyle = palette.text;
      context.fillRect(0, top + LANE_HEIGHT - 3, width, 1);
      if (this.cursor.wait >= 0) painter.outline(this.cursor.wait, top, palette.text);
    });
    this.drawChain(painter);
    if (dragged) {
      Object.assign(context, { globalAlpha: 0.2, fillStyle: palette.accent });
      context.fillRect(
        painter.x(dragged[0]),
        0,
        painter.x(dragged[1]) - painter.x(dragged[0]),
        height,
      );
    }
    context.clearRect(0, 0, width, AXIS_HEIGHT);
    drawAxis(context, palette, this.selection.range, width, 0);
    const names = visible.map(({ label, link, indent }, nth) => {
      const name = button(label, "link", () => link && go(link));
      Object.assign(name, {
        title: label,
        disabled: !link,
        hidden: this.topOf(first + nth) < AXIS_HEIGHT / 2,
      });
      Object.assign(name.style, {
        top: `${this.topOf(first + nth)}px`,
        paddingLeft: `${indent * INDENT}px`,
      });
      return name;
    });
    refill(byId("lane-names"), names);
  }

  /** @param {LanePainter} painter */
  drawChain(painter) {
    const { chain, chosen, lanes } = this;
    const waiter = lanes.findIndex(
      (it) => it.identity !== undefined && it.identity === chain?.identity,
    );
    if (!chain || chosen === null || waiter < 0) return;
    painter.outline(chosen, this.topOf(waiter), painter.palette.accent);
    /** @type {number[]} */
    const drawn = [];
    for (const path of chain.paths.toSorted((a, b) => b.to - b.from - (a.to - a.from))) {
      // Labels are at the left of their bars.
      const x = Math.max(painter.x(path.to) - 8, (painter.x(path.from) + painter.x(path.to)) / 2);
      if (drawn.some((it) => Math.abs(it - x) < LEAST_ARROW_GAP)) continue;
      drawn.push(x);
      const stops = path.lanes
        .filter((it) => chain.lanes.includes(it))
        .map((it) => waiter + 1 + chain.lanes.indexOf(it));
      stops.forEach((lane, nth) => {
        painter.arrow(x, this.topOf(stops[nth - 1] ?? waiter), this.topOf(lane));
      });
    }
  }

  /**
   * The nearest whose times are known, or else the heaviest sum there.
   * @param {MouseEvent} event
   */
  waitAt({ offsetX, offsetY }) {
    const lane =
      offsetY < AXIS_HEIGHT
        ? undefined
        : this.lanes[Math.floor((offsetY - this.topOf(0)) / LANE_HEIGHT)];
    if (lane?.stretches) return this.chosen;
    if (lane?.identity === undefined) return null;
    const [from, to] = this.selection.range;
    const pixel = (to - from) / this.canvas.clientWidth;
    const time = from + offsetX * pixel;
    const distance = (/** @type {number} */ it) =>
      Math.max(waits.start[it] - time, time - endOf(it), 0);
    const near = [...waitsInLane(this.selection, lane.identity)].filter(
      (it) => distance(it) <= REACH * pixel,
    );
    const { waitWeights } = this.selection;
    near.sort(
      (a, b) =>
        Number(hasKnownTimes(b)) - Number(hasKnownTimes(a)) ||
        distance(a) - distance(b) ||
        waitWeights[b] - waitWeights[a],
    );
    return near.at(0) ?? null;
  }

  /** @param {number | null} wait */
  choose(wait) {
    go(wait === null ? { wait: "" } : { wait: String(wait), table: "wait", sort: "" });
  }

  /** @param {number | null} pointed */
  describe(pointed) {
    const wait =
      pointed ?? (this.selection.waitWeights[this.cursor.wait] > 0 ? this.cursor.wait : null);
    byId("details").textContent = wait === null ? HINT : describeWait(wait);
  }

  /**
   * @param {number} factor By which the range grows.
   * @param {number} still The part of the way along it that stays in place.
   * @param {string} gesture
   * @param {number} shift In lengths of the range.
   */
  zoom(factor, still, gesture, shift = 0) {
    const [[from, to], [start, end]] = [this.selection.range, report.range];
    const length = Math.min((to - from) * factor, end - start);
    const first = Math.max(
      start,
      Math.min(from + (to - from) * (still + shift) - length * still, end - length),
    );
    const step = roundStep(length / 1000);
    go(
      rangeFields(rounded(first, step, Math.floor), rounded(first + length, step, Math.ceil)),
      gesture,
    );
  }

  /** @param {WheelEvent} event */
  turn(event) {
    const isPan = Math.abs(event.deltaX) > Math.abs(event.deltaY);
    if (!event.ctrlKey && !isPan) return;
    event.preventDefault();
    // Browsers refuse more than some changes of the address in a second.
    if (event.timeStamp - this.lastWheel < WHEEL_INTERVAL_MS) return;
    this.lastWheel = event.timeStamp;
    if (isPan) this.zoom(1, 0, "wheel", 0.1 * Math.sign(event.deltaX));
    else
      this.zoom(1.4 ** Math.sign(event.deltaY), event.offsetX / this.canvas.clientWidth, "wheel");
  }

  /**
   * Moves the cursor by some lanes, or by some waits along its own.
   * @param {number} down
   * @param {number} along
   */
  move(down, along) {
    const identities = this.lanes.flatMap((it) => it.identity ?? []);
    const at = identities.indexOf(this.cursor.identity);
    const identity =
      identities[at < 0 ? 0 : Math.max(0, Math.min(at + down, identities.length - 1))];
    if (identity === undefined) return;
    const own = [...waitsInLane(this.selection, identity)].sort(
      (a, b) => waits.start[a] - waits.start[b],
    );
    const here = own.indexOf(this.cursor.wait);
    const next =
      here >= 0
        ? here + along
        : own.findIndex((it) => endOf(it) > (waits.start[this.cursor.wait] ?? 0));
    this.cursor = { identity, wait: own[Math.max(0, Math.min(next, own.length - 1))] ?? -1 };
    this.reveal(this.lanes.findIndex((it) => it.identity === identity));
    this.draw();
    this.describe(null);
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    const sideways = (/** @type {number} */ by) => () =>
      event.shiftKey ? this.zoom(1, 0, "keys", by / 4) : this.move(0, by);
    const [[from, to], { wait }] = [this.selection.range, this.cursor];
    const still =
      this.selection.waitWeights[wait] > 0
        ? Math.max(0, Math.min(((waits.start[wait] + endOf(wait)) / 2 - from) / (to - from), 1))
        : 0.5;
    /** @type {Record<string, () => void>} */
    const actions = {
      ArrowUp: () => this.move(-1, 0),
      ArrowDown: () => this.move(1, 0),
      ArrowLeft: sideways(-1),
      ArrowRight: sideways(1),
      Enter: () => this.choose(wait < 0 ? null : wait),
      Escape: () => (this.chosen === null ? this.zoom(2, 0.5, "keys") : this.choose(null)),
      "+": () => this.zoom(0.5, still, "keys"),
      "=": () => this.zoom(0.5, still, "keys"),
      "-": () => this.zoom(2, still, "keys"),
    };
    if (event.altKey || event.ctrlKey || event.metaKey || !(event.key in actions)) return;
    event.preventDefault();
    actions[event.key]();
  }
}
