// Summing, grouping and ranking rows.

/**
 * @template Item
 * @param {Iterable<Item>} items
 * @param {(item: Item) => number} weigh
 */
export function sum(items, weigh) {
  let total = 0;
  for (const item of items) total += weigh(item);
  return total;
}

/**
 * @template Key
 * @param {Map<Key, number>} sums
 * @param {Key} key
 * @param {number} weight
 */
export function addTo(sums, key, weight) {
  sums.set(key, (sums.get(key) ?? 0) + weight);
}

/**
 * @template Item, Key
 * @param {Iterable<Item>} items
 * @param {(item: Item) => Key} keyOf
 * @param {(item: Item) => number} weigh
 */
export function sumsBy(items, keyOf, weigh) {
  /** @type {Map<Key, number>} */
  const sums = new Map();
  for (const item of items) addTo(sums, keyOf(item), weigh(item));
  return sums;
}

/**
 * The key with the most weight, and that weight. Of equals, the text reports take the first key in some
 * places and the last in others.
 * @template {string | number} Key
 * @param {Map<Key, number>} sums
 * @param {"first" | "last"} ofEquals
 * @returns {[Key, number] | undefined}
 */
export function heaviest(sums, ofEquals) {
  let best;
  for (const [key, exact] of sums) {
    const weight = Math.round(exact);
    const isBetter =
      !best || (weight === best[1] ? key < best[0] === (ofEquals === "first") : weight > best[1]);
    if (isBetter) best = /** @type {[Key, number]} */ ([key, weight]);
  }
  return best;
}

/**
 * Where each of some runs begins that lie end to end, and where the last one ends.
 * @param {ArrayLike<number>} lengths
 */
export function offsets(lengths) {
  const starts = new Int32Array(lengths.length + 1);
  for (let nth = 0; nth < lengths.length; nth++) starts[nth + 1] = starts[nth] + lengths[nth];
  return starts;
}

/**
 * Gives the rows that have a key, in order. The index is made when it is first used.
 * @param {number} rowCount
 * @param {(row: number) => number} keyOf
 * @param {number} keyCount
 * @returns {(key: number) => Int32Array}
 */
export function indexBy(rowCount, keyOf, keyCount) {
  /** @type {[Int32Array, Int32Array] | undefined} */
  let index;
  const build = () => {
    const [counts, rows] = [new Int32Array(keyCount), new Int32Array(rowCount)];
    for (let row = 0; row < rowCount; row++) counts[keyOf(row)]++;
    const starts = offsets(counts);
    for (let row = rowCount - 1; row >= 0; row--)
      rows[starts[keyOf(row)] + --counts[keyOf(row)]] = row;
    return /** @type {[Int32Array, Int32Array]} */ ([rows, starts]);
  };
  return (key) => {
    index ??= build();
    return index[0].subarray(index[1][key], index[1][key + 1]);
  };
}
