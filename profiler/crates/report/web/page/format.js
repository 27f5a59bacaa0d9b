// Counts, times and sizes, as the text reports write them.

/** @import { Quantity } from "../data.d.ts" */

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const fractional = new Intl.NumberFormat("en", { maximumFractionDigits: 6 });

/** @param {number} count */
export function thousands(count) {
  return whole.format(count);
}

/**
 * The text reports round sums of time so before they show them.
 * @param {number} ns
 */
export function toMicrosecond(ns) {
  return Math.round(ns / 1000) * 1000;
}

/** @param {number} ns */
export function duration(ns) {
  if (ns < 0.5) return "0";
  if (ns < 999.5) return `${Math.round(ns)} ns`;
  const [value, unit] =
    ns < 999_500 ? [ns / 1e3, "µs"] : ns < 999_500_000 ? [ns / 1e6, "ms"] : [ns / 1e9, "s"];
  return `${value.toFixed(Number(value < 99.95) + Number(value < 9.995))} ${unit}`;
}

/**
 * "41.0 ±2.3 s", or just the time where its margin is too small for its last digit.
 * @param {number} exactNs
 * @param {number} exactMarginNs
 */
export function withMargin(exactNs, exactMarginNs) {
  const [ns, marginNs] = [exactNs, exactMarginNs].map(toMicrosecond);
  const [value, unit] = duration(ns).split(" ");
  const unitNs = { s: 1e9, ms: 1e6, µs: 1e3 }[unit] ?? 1;
  const margin = (marginNs / unitNs).toFixed(value.split(".")[1]?.length ?? 0);
  return unit && Number(margin) > 0 ? `${value} ±${margin} ${unit}` : duration(ns);
}

/** @param {number} bytes */
export function size(bytes) {
  if (bytes < 1000) return `${Math.round(bytes)} B`;
  const power = bytes < 999_950 ? 1 : bytes < 999_950_000 ? 2 : 3;
  return `${(bytes / 1000 ** power).toFixed(1)} ${"kMG"[power - 1]}B`;
}

/**
 * Only the whole reads as 100%.
 * @param {number} part
 * @param {number} all
 */
export function share(part, all) {
  const percent = all > 0 ? (100 * part) / all : 0;
  return `${(part < all * (1 - 1e-12) ? Math.min(percent, 99.9) : percent).toFixed(1)}%`;
}

/**
 * @param {number} weight
 * @param {{ quantity: Quantity, unit: number }} of
 * @param {boolean} hasFractions As folded text may.
 */
export function amount(weight, { quantity, unit }, hasFractions) {
  if (quantity === "time") return duration(weight);
  if (quantity === "bytes") return size(weight / unit);
  const count = (hasFractions ? fractional : whole).format(weight / unit);
  return `${count} ${count === "1" ? quantity.slice(0, -1) : quantity}`;
}
