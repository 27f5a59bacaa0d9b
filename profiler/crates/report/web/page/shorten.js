// Shortening names, so that what stays of a long one is the function's own name.

const TOKENS = /operator ?(?:\(\)|<=>|<<=?|>>=?|->\*?|[<>]=?)|->|[<>()]|\w+|[^<>()]/g;
const LONGEST_ARGUMENTS = 16;
/** A closure is known by the function that it is in. */
const UNNAMED = /^(\{|<…>|\(…\)|operator\(\)|func\d|\d|\$_)/;

/**
 * Without the long arguments of a C++ or Rust name's templates and calls.
 * @param {string} name
 */
export function shortened(name) {
  if (!name.includes("::")) return name;
  const open = [""];
  for (const [token] of name.matchAll(TOKENS)) {
    if (token === "<" || token === "(") {
      open.push(token);
    } else if ((token === ">" || token === ")") && open.length > 1) {
      const inside = open.pop() ?? "";
      open[open.length - 1] += collapsed(inside[0], inside.slice(1), token);
    } else {
      open[open.length - 1] += token;
    }
  }
  return open.join("");
}

/**
 * @param {string} opening
 * @param {string} inside
 * @param {string} closing
 */
function collapsed(opening, inside, closing) {
  if (inside.length <= LONGEST_ARGUMENTS) return opening + inside + closing;
  // In Rust's `<Type as Trait>`, the type says whose method it is.
  const [type, trait] = inside.split(" as ").map((it) => it.split("<")[0].split("::").at(-1));
  return `${opening}${opening === "<" && trait ? `${type} as ${trait}` : "…"}${closing}`;
}

/**
 * Ever shorter forms of a name. The last is the function's own name.
 * @param {string} name
 */
export function* shorterForms(name) {
  yield name;
  const short = shortened(name).replace(/ \([^()]*\)$/, "");
  yield short;
  const isFile = /\+0x[\da-f]+$/.test(short) || short.startsWith("[");
  const bare = short.replace(/(?<=[\w>])(?<!operator)\([^()]*\)( const)?/g, "");
  const scopes = isFile ? [] : bare.matchAll(/(?:::|[./])(?![^<]*>)(?=.)/g);
  for (const { index, 0: separator } of scopes) {
    const rest = bare.slice(index + separator.length);
    if (!UNNAMED.test(rest)) yield `…${rest}`;
  }
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {string} name
 * @param {number} room
 */
export function fitted(context, name, room) {
  let kept = name;
  for (kept of shorterForms(name)) {
    if (kept.length < room / 3 && context.measureText(kept).width <= room) return kept;
  }
  kept = kept.replace(/^…/, "");
  if (context.measureText(kept).width <= room) return kept;
  kept = kept.slice(0, room / 3);
  for (let width = context.measureText(`${kept}…`).width; kept && width > room; ) {
    kept = kept.slice(0, Math.min(kept.length - 1, (kept.length * room) / width));
    width = context.measureText(`${kept}…`).width;
  }
  return `${kept}…`;
}
