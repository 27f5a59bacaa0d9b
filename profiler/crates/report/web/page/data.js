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
 * Gives the last result again, for as long as the arguments are the same.
 * @template {unknown[]} Arguments
 * @template Result
 * @param {(...given: Arguments) => Result} compute
 * @returns {(...given: Arguments) => Result}
 */
export function memoized(compute) {
  /** @type {[Arguments, Result] | null} */
  let last = null;
  return (...given) => {
    if (!last || last[0].some((it, nth) => it !== given[nth])) last = [given, compute(...given)];
    return last[1];
  };
}
