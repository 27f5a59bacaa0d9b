// What a search matches. It ignores case, and is text unless it can only be meant as a pattern.

import { texts } from "./data.js";
import { frameName, nameCount, plainName } from "./names.js";
import { compilePattern } from "./pattern.js";

/** Brackets, dots and stars are common in names, so they make no pattern by themselves. */
const PATTERN_SIGNS = /^\^|\$$|[|\\]|[.\])][*+?]|[.\]]\{\d/;

/** @type {string[] | undefined} */
let lowerTexts;

export class Search {
  /** @param {string} query */
  constructor(query) {
    const lower = query.toLowerCase();
    /** @type {(text: string) => boolean} */
    this.test = (text) => text.toLowerCase().includes(lower);
    this.isPattern = false;
    lowerTexts ??= texts.map((it) => it.toLowerCase());
    // Such as `operator|`.
    if (PATTERN_SIGNS.test(query) && !lowerTexts.some((it) => it.includes(lower))) {
      try {
        this.test = compilePattern(query);
        this.isPattern = true;
      } catch {
        // It may be only half typed.
      }
    }
    this.names = new Uint8Array(nameCount);
    for (let name = 0; name < nameCount; name++) {
      const [plain, whole] = [plainName(name), frameName(name)];
      this.names[name] = Number(this.test(whole) || (whole !== plain && this.test(plain)));
    }
  }
}
