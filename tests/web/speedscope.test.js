// speedscope's format, against the schema that speedscope publishes.

import assert from "node:assert/strict";
import { createRequire } from "node:module";
import { test } from "node:test";
import Ajv from "ajv";
import { report, saved } from "./workdir.js";

const schema = createRequire(import.meta.url)("speedscope/dist/release/file-format-schema.json");
const isValid = new Ajv({ strict: false }).compile(schema);

function stacksOf(...flags) {
  const file = JSON.parse(report("--format", "speedscope", ...flags));
  assert.ok(isValid(file), JSON.stringify(isValid.errors));
  const { samples, weights, unit } = file.profiles[0];
  const path = (sample) => sample.map((frame) => file.shared.frames[frame].name).join(";");
  return { paths: samples.map(path), weights, unit };
}

for (const view of ["cpu", "off-cpu", "wall", "wakers", "causes"]) {
  test(`the ${view} view is valid, and has the stacks of the folded text`, () => {
    const { paths, unit } = stacksOf("--view", view);
    const folded = report("--view", view, "--format", "folded").trimEnd().split("\n");
    assert.deepEqual(paths.toSorted(), folded.map((it) => it.replace(/ \d+$/, "")).toSorted());
    assert.equal(unit, "nanoseconds");
  });
}

test("weights are kept", () => {
  const waited = stacksOf("--view", "off-cpu").weights.reduce((a, b) => a + b);
  assert.ok(Math.abs(waited / 1000 - 4_885_003) < 50, `${waited}`);
  const truth = { paths: ["a;b", "a;c"], weights: [0.5, 3], unit: "none" };
  assert.deepEqual(stacksOf(saved("a;b 0.5\na;c 3\n")), truth);
});
