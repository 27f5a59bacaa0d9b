// A frame's colour says what it is; within a kind, the name picks a shade. All are about as light as each
// other, so that text reads on any.

import { themeValue } from "./dom.js";
import { names, plainName } from "./names.js";

/** A hue and a chroma, by what the legend calls it. */
const COLOURS = new Map([
  ["user code", [85, 0.11]],
  ["kernel", [50, 0.1]],
  ["inlined", [185, 0.07]],
  ["JIT", [145, 0.1]],
  ["interpreted", [125, 0.08]],
  ["no name", [85, 0.03]],
  ["incomplete", [25, 0.11]],
  ["runnable", [112, 0.13]],
  ["throttled", [10, 0.1]],
  ["lock", [350, 0.1]],
  ["other thread", [305, 0.09]],
  ["disk", [278, 0.08]],
  ["network or pipe", [250, 0.09]],
  ["poll", [215, 0.09]],
  ["sleep", [168, 0.09]],
  ["other wait", [250, 0.04]],
  ["running", [50, 0.11]],
  ["stalled", [255, 0.1]],
  ["idle", [0, 0]],
  ["grew", [25, 0.11]],
  ["shrank", [255, 0.1]],
]);

/** @type {[RegExp, string][]} */
const LABELS = [
  [/^\[incomplete: /, "incomplete"],
  [/^\[runnable]$/, "runnable"],
  [/^\[throttled]$/, "throttled"],
  [/^\[wait:(mutex|rwlock|kernel-lock|gil)]$/, "lock"],
  [/^\[wait:(condvar|semaphore|barrier|join|futex|child)]$/, "other thread"],
  [/^\[wait:(disk|page-fault)]$/, "disk"],
  [/^\[wait:(net|pipe)]$/, "network or pipe"],
  [/^\[wait:poll]$/, "poll"],
  [/^\[wait:sleep]$/, "sleep"],
  [/^\[(wait:.*|short waits)]$/, "other wait"],
];

const CODE = {
  function: "user code",
  kernel: "kernel",
  inlined: "inlined",
  jit: "JIT",
  interpreted: "interpreted",
  address: "no name",
};

/** By name; empty for a process. */
const groups = names.kind.map((kind, name) => {
  if (names.isIdle[name]) return "idle";
  if (kind !== "label") return CODE[kind];
  return LABELS.find(([pattern]) => pattern.test(plainName(name)))?.[1] ?? "";
});
const present = new Set(groups);
export const frameGroups = [...COLOURS.keys()].filter((group) => present.has(group));

/** Those of the theme at the time that it is made. */
export class Palette {
  lightness = Number(themeValue("lightness"));
  text = themeValue("text");
  faint = themeValue("faint");
  line = themeValue("line");
  accent = themeValue("accent");
  match = `oklch(${this.lightness} 0.17 325)`;

  /**
   * @param {string} group
   * @param {number} shade From -1 to 1.
   * @param {number} strength From 0, which is grey, to 1.
   */
  ofGroup(group, shade = 0, strength = 1) {
    const [hue, chroma] = COLOURS.get(group) ?? [260, 0.01];
    return `oklch(${this.lightness + 0.025 * shade} ${chroma * strength} ${hue + 5 * shade})`;
  }

  /** @param {number} name -1 for the root. */
  ofName(name) {
    if (name < 0 || names.kind[name] === "label") return this.ofGroup(groups[name] ?? "");
    const letters = [...plainName(name).slice(-24)];
    const hash = letters.reduce((sum, it) => (sum * 31 + it.charCodeAt(0)) % 997, 0);
    return this.ofGroup(groups[name], hash / 498 - 1);
  }
}
