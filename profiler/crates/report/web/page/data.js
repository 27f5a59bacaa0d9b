// The page's data, which is compressed JSON in base64.

/** @import { Page } from "../data.d.ts" */

import { find } from "./dom.js";

const packed = atob(find("#data", HTMLScriptElement).text);
const bytes = new Uint8Array(packed.length);
for (let at = 0; at < bytes.length; at++) bytes[at] = packed.charCodeAt(at);
const unpacked = new Response(bytes).body?.pipeThrough(new DecompressionStream("deflate"));

/** @type {Page} */
export const page = await new Response(unpacked).json();
export const texts = page.texts;

/** @param {number | null} text */
export function textOf(text) {
  return text === null ? "" : texts[text];
}

/**
 * Remembers the results for the last few sets of arguments, so that going back a step is quick.
 * @template {unknown[]} Arguments
 * @template Result
 * @param {(...given: Arguments) => Result} compute
 * @param {number} kept
 * @returns {(...given: Arguments) => Result}
 */
export function memoized(compute, kept = 3) {
  /** @type {[Arguments, Result][]} The newest first. */
  let known = [];
  return (...given) => {
    const found = known.find(([its]) => its.every((it, nth) => it === given[nth])) ?? [
      given,
      compute(...given),
    ];
    if (found !== known[0]) known = [found, ...known.filter((it) => it !== found)].slice(0, kept);
    return found[1];
  };
}
