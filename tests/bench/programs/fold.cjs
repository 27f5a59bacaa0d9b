// Prints the samples in the file `peer`, which `node --cpu-prof` wrote, as folded stacks.

const { nodes, samples } = JSON.parse(require("node:fs").readFileSync("peer", "utf8"));
const stacks = new Map();
for (const { id, callFrame, children = [] } of nodes) {
  const stack = `${stacks.get(id) ?? ""}${callFrame.url ? callFrame.functionName : ""};`;
  for (const next of [id, ...children]) stacks.set(next, stack);
}
for (const id of samples) console.log(stacks.get(id), 1);
