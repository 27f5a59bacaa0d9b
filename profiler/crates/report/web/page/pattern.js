// Regular expressions that read each name once. The browser's own backtrack, and take minutes over long
// C++ names, so here they only test single characters. This is Thompson's construction, with each set of
// states worked out when it is first reached.

/** @typedef {{ id: number, test: ((character: string) => boolean) | null, next: State[] }} State */
/** @typedef {(next: State) => State} Piece */
/** @typedef {{ states: State[], accepts: boolean, moves: StateSet[] }} StateSet */

const TOKENS = /\\.|\[(?:\\.|[^\]\\])*\]|\(\?:|(?:[*+?]|\{\d+(?:,\d*)?\})\??|./gs;
const UNSUPPORTED = /^\\[bBckpPux1-9]$/;
const MAX_STATES = 2000;
const MAX_SETS = 5000;
/** No name has these, so they can stand for its ends. */
const [START, END] = ["\u0002", "\u0003"];

class Automaton {
  count = 0;
  accepting = this.state(null, []);

  /** @param {string} source */
  constructor(source) {
    // It throws if the syntax is wrong.
    this.tokens = new RegExp(source).source.match(TOKENS) ?? [];
    this.first = this.alternatives()(this.accepting);
  }

  /**
   * @param {State["test"]} test
   * @param {State[]} next
   */
  state(test, next) {
    if (this.count === MAX_STATES) throw new SyntaxError("too long");
    return { id: this.count++, test, next };
  }

  /** @returns {Piece} Up to the next closing bracket. */
  alternatives() {
    /** @type {Piece[][]} */
    const all = [[]];
    for (let token = this.tokens.shift(); token && token !== ")"; token = this.tokens.shift()) {
      if (token === "|") all.push([]);
      else all[all.length - 1].push(this.repeated(this.atom(token)));
    }
    return (next) => {
      const firsts = all.map((it) => it.reduceRight((after, piece) => piece(after), next));
      return this.state(null, firsts);
    };
  }

  /**
   * @param {string} token
   * @returns {Piece}
   */
  atom(token) {
    if (token === "(" || token === "(?:") return this.alternatives();
    if (UNSUPPORTED.test(token)) throw new SyntaxError("unsupported");
    const [end, one] = [{ "^": START, $: END }[token], new RegExp(token, "i")];
    /** @type {(it: string) => boolean} */
    const test = (it) => (end ? it === end : it !== START && it !== END && one.test(it));
    return (next) => this.state(test, [next]);
  }

  /**
   * @param {Piece} piece
   * @returns {Piece}
   */
  repeated(piece) {
    const counts = { "*": "{0,}", "+": "{1,}", "?": "{0,1}" }[this.tokens.at(0)?.[0] ?? ""];
    const [, least, comma, most] = /^\{(\d+)(,?)(\d*)/.exec(counts ?? this.tokens[0] ?? "") ?? [];
    if (!least) return piece;
    this.tokens.shift();
    return (next) => {
      let first = this.state(null, [next]);
      if (comma && !most) first.next.push(piece(first));
      for (let nth = Number(least); nth < Number(most); nth++) {
        first = this.state(null, [piece(first), next]);
      }
      for (let nth = 0; nth < Number(least); nth++) first = piece(first);
      return first;
    };
  }
}

/**
 * A test that ignores case. Throws for wrong syntax, and for look-arounds, `\b` and back-references.
 * @param {string} source
 * @returns {(text: string) => boolean}
 */
export function compilePattern(source) {
  const { first, accepting } = new Automaton(source);
  /** @type {Map<string, StateSet>} */
  const known = new Map();
  /** @type {(states: State[]) => StateSet} */
  const setOf = (states) => {
    // A match may begin anywhere.
    const all = new Set([first, ...states]);
    for (const state of all) if (!state.test) for (const next of state.next) all.add(next);
    const key = String([...all].map((it) => it.id).sort());
    const set = known.get(key) ?? { states: [...all], accepts: all.has(accepting), moves: [] };
    if (known.size < MAX_SETS) known.set(key, set);
    return set;
  };
  /** @type {(from: StateSet, code: number) => StateSet} */
  const move = (from, code) => {
    const moved = from.states.filter((it) => it.test?.(String.fromCharCode(code)));
    const to = setOf(moved.flatMap((it) => it.next));
    if (known.size < MAX_SETS) from.moves[code] = to;
    return to;
  };
  const initial = move(setOf([]), START.charCodeAt(0));
  return (text) => {
    let set = initial;
    for (let at = 0; at <= text.length && !set.accepts; at++) {
      const code = at < text.length ? text.charCodeAt(at) : END.charCodeAt(0);
      set = set.moves[code] ?? move(set, code);
    }
    return set.accepts;
  };
}
