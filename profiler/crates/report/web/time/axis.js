// Times as `--from` takes them, the ticks of an axis, and choosing a range by dragging.

/** @import { Range } from "../data.d.ts" */
/** @import { Palette } from "../page/colours.js" */

import { report } from "../model/recording.js";

export const AXIS_HEIGHT = 16;
const TICK_WIDTH = 100;
const LEAST_DRAG = 4;
const STEPS = [
  ...[1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9].flatMap((it) => [it, 2 * it, 5 * it]),
  ...[10, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21_600, 43_200, 86_400].map(
    (it) => it * 1e9,
  ),
];

/**
 * A time at which the recorded host's clock is known, and that in microseconds. Only a history has any.
 * @param {number} ns
 */
function clockAt(ns) {
  return report.clock.findLast(([start]) => start <= ns) ?? [0, 0];
}

/**
 * @param {number} ns
 * @param {number} precision In nanoseconds. Without it, the time is exact, and in a history has its date.
 */
export function formatTime(ns, precision = 0) {
  const digits = Math.max(0, Math.min(6, Math.ceil(9 - Math.log10(precision))));
  const step = 10 ** (6 - digits);
  const [start, local] = clockAt(ns);
  const us = Math.round((local + Math.round((ns - start) / 1000)) / step) * step;
  const all = String(us % 1e6)
    .padStart(6, "0")
    .slice(0, digits);
  const fraction = `.${precision ? all : all.replace(/0+$/, "")}`.replace(/\.$/, "");
  if (report.clock.length === 0) return `${Math.floor(us / 1e6)}${fraction}s`;
  return new Date(Math.floor(us / 1000)).toISOString().slice(precision ? 11 : 0, 19) + fraction;
}

/**
 * The least round length that is no shorter.
 * @param {number} ns
 */
export function roundStep(ns) {
  const day = STEPS[STEPS.length - 1];
  return STEPS.find((it) => it >= ns) ?? Math.ceil(ns / day) * day;
}

/**
 * To a multiple of the step, as it is shown.
 * @param {number} ns
 * @param {number} step
 * @param {(value: number) => number} round
 */
export function rounded(ns, step, round = Math.round) {
  const [start, local] = clockAt(ns);
  const offset = (local % (step / 1000)) * 1000 - start;
  return round((ns + offset) / step) * step - offset;
}

/**
 * The address's fields for a range. One that is too short to have any is widened.
 * @param {number} from
 * @param {number} to
 */
export function rangeFields(from, to) {
  const seconds = (/** @type {number} */ ns) => String(Math.round(ns / 1000) / 1e6);
  const end = Math.max(to, from + 1000);
  return {
    from: from > report.range[0] ? seconds(from) : "",
    to: end < report.range[1] ? seconds(end) : "",
  };
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Palette} palette
 * @param {Range} range
 * @param {number} width
 * @param {number} top
 */
export function drawAxis(context, palette, [from, to], width, top) {
  const step = roundStep(((to - from) * TICK_WIDTH) / width);
  context.globalAlpha = 1;
  context.fillStyle = palette.faint;
  for (let ns = rounded(from, step, Math.ceil); ns < to; ns += step) {
    const [x, label] = [((ns - from) * width) / (to - from), formatTime(ns, step)];
    context.fillRect(x, top, 1, AXIS_HEIGHT);
    if (x + 3 + context.measureText(label).width <= width)
      context.fillText(label, x + 3, top + AXIS_HEIGHT / 2 + 1);
  }
}

/**
 * Only the main button drags, and a touch only sideways.
 * @param {HTMLElement} element
 * @param {object} on
 * @param {() => Range} on.shown The times from its left edge to its right.
 * @param {(range: Range | null) => void} on.preview
 * @param {(range: Range) => void} on.drag
 * @param {(event: MouseEvent) => void} on.click
 */
export function watchDrags(element, on) {
  /** @type {{ x: number, screenY: number } | null} */
  let start = null;
  /** @type {(event: PointerEvent) => "click" | "drag" | "scroll"} */
  const gesture = ({ offsetX, screenY, pointerType }) => {
    const [across, down] = [
      offsetX - (start?.x ?? offsetX),
      screenY - (start?.screenY ?? screenY),
    ].map(Math.abs);
    if (pointerType === "touch" && down > Math.max(across, LEAST_DRAG)) return "scroll";
    return across >= LEAST_DRAG ? "drag" : "click";
  };
  /** @type {(event: PointerEvent) => Range} */
  const rangeTo = ({ offsetX }) => {
    const [[from, to], width] = [on.shown(), element.clientWidth];
    const step = roundStep((to - from) / width / 2);
    const timeAt = (/** @type {number} */ x) =>
      x <= 0 ? from : x >= width ? to : rounded(from + ((to - from) * x) / width, step);
    return [timeAt(Math.min(start?.x ?? 0, offsetX)), timeAt(Math.max(start?.x ?? 0, offsetX))];
  };
  const stop = () => {
    start = null;
    on.preview(null);
  };
  element.addEventListener("pointerdown", (event) => {
    if (event.button !== 0 || event.ctrlKey || !event.isPrimary) return;
    start = { x: event.offsetX, screenY: event.screenY };
    element.setPointerCapture(event.pointerId);
  });
  element.addEventListener(
    "pointermove",
    (event) => gesture(event) === "drag" && on.preview(rangeTo(event)),
  );
  element.addEventListener("pointercancel", stop);
  element.addEventListener("pointerup", (event) => {
    if (start === null) return;
    const [kind, range] = [gesture(event), rangeTo(event)];
    stop();
    if (kind === "drag") on.drag(range);
    if (kind === "click") on.click(event);
  });
}
