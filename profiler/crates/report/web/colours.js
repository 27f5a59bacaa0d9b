// A frame's colour says what it is; within a kind, the name picks a shade.

import { themeValue } from "./dom.js";
import { data } from "./model.js";

/** A hue and a saturation, by what the legend calls it. */
const COLOURS = new Map([
  ["user code", [46, 85]],
  ["kernel", [22, 90]],
  ["inlined", [175, 50]],
  ["JIT", [115, 50]],
  ["interpreted", [90, 45]],
  ["no name", [46, 18]],
  ["incomplete", [0, 90]],
  ["runnable", [72, 70]],
  ["throttled", [352, 80]],
  ["lock", [335, 75]],
  ["other thread", [268, 70]],
  ["disk", [238, 75]],
  ["network or pipe", [212, 85]],
  ["poll", [195, 75]],
  ["sleep", [150, 35]],
  ["other wait", [220, 30]],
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
const groups = data.names.map(([text, kind]) =>
  kind === "label" ? (LABELS.find(([pattern]) => pattern.test(text))?.[1] ?? "") : CODE[kind],
);

export class Palette {
  lightness = Number(themeValue("lightness"));
  text = themeValue("text");
  match = `hsl(300 85% ${this.lightness}%)`;
  /** @type {Map<number, string>} */
  known = new Map();

  /**
   * @param {string} group
   * @param {number} shade From -1 to 1.
   */
  ofGroup(group, shade) {
    const [hue, saturation] = COLOURS.get(group) ?? [220, 6];
    return `hsl(${hue + 4 * shade} ${saturation}% ${this.lightness + 4 * shade}%)`;
  }

  /** @param {number} name -1 for the root. */
  of(name) {
    let colour = this.known.get(name);
    if (!colour) {
      const [text, kind] = data.names[name] ?? ["", "label"];
      const hash = [...text.slice(-24)].reduce((sum, c) => (sum * 31 + c.charCodeAt(0)) % 997, 0);
      colour = this.ofGroup(groups[name] ?? "", kind === "label" ? 0 : hash / 498 - 1);
      this.known.set(name, colour);
    }
    return colour;
  }

  /** The groups that the page has, with their colours. */
  legend() {
    const present = new Set(groups);
    const shown = [...COLOURS.keys()].filter((group) => present.has(group));
    return shown.map((group) => [group, this.ofGroup(group, 0)]);
  }
}
