// Percentiles of lengths that each stand for some number of others.

/**
 * The least length that this part of all are no longer than. It is found by selection, as sorting takes longer.
 * @param {number[]} lengths
 * @param {number[]} counts
 * @param {number} percent
 */
export function percentile(lengths, counts, percent) {
  const wanted = counts.reduce((a, b) => a + b, 0) * (percent / 100) * (1 - 1e-12);
  let [left, below] = [[...lengths.keys()], 0];
  while (left.length > 0) {
    const pivot = lengths[left[Math.floor(Math.random() * left.length)]];
    let [shorter, equal] = [0, 0];
    for (const at of left) {
      if (lengths[at] < pivot) shorter += counts[at];
      else if (lengths[at] === pivot) equal += counts[at];
    }
    if (shorter > 0 && below + shorter >= wanted) {
      left = left.filter((at) => lengths[at] < pivot);
    } else {
      below += shorter + equal;
      left = below >= wanted ? [] : left.filter((at) => lengths[at] > pivot);
      if (left.length === 0) return pivot;
    }
  }
  return null;
}
