// What frames are called.

import { page, texts } from "./data.js";

export const names = page.names;
export const nameCount = names.text.length;
export const isLabel = Uint8Array.from(names.kind, (kind) => Number(kind === "label"));
export const isKernel = Uint8Array.from(names.kind, (kind) => Number(kind === "kernel"));

/** @type {Record<string, string>} */
const SUFFIXES = { kernel: "_[k]", inlined: "_[i]", jit: "_[j]" };

/** @param {number} name */
export function plainName(name) {
  return texts[names.text[name]];
}

/**
 * With the flame graph conventions' suffix.
 * @param {number} name
 */
export function frameName(name) {
  return plainName(name) + (SUFFIXES[names.kind[name]] ?? "");
}

/**
 * The same however it was compiled, and in all of its lines.
 * @param {number} name
 */
export function functionName(name) {
  return texts[names.function[name]];
}

/**
 * It is neither an address nor a label.
 * @param {number} name
 */
export function namesFunction(name) {
  return names.kind[name] !== "address" && !plainName(name).startsWith("[");
}

/** @param {number} name -1 for a graph's root. */
export function isWait(name) {
  return isLabel[name] === 1 && plainName(name).startsWith("[wait:");
}
