// The HTML report fits the window, and its text can be read.

import assert from "node:assert/strict";
import { test } from "node:test";
import { open, openOutput } from "./browser.js";
import { saved } from "./workdir.js";

const LONG_NAME = `app;${"a_very_long_name".repeat(30)} 1\n`;

/** Each table, with the flame graph; and then the lanes, with a wait. */
async function forEachLook({ page, all, click, navigate }, look) {
  for (const table of await all("#table-tabs button")) {
    await click(table);
    await look(table);
    if (table !== "Functions") continue;
    await page.click("#table tbody button");
    await look("a function");
    await navigate("back");
  }
  if (!(await all("#view-tabs button")).includes("Lanes")) return;
  await click("Stalls");
  await page.click('td[data-heading="Max"] button');
  await look("a wait");
}

function overflowing() {
  const limit = document.documentElement.clientWidth;
  const all = [...document.querySelectorAll("body *")].filter(
    (it) => it.getBoundingClientRect().right > limit + 0.5,
  );
  const panel = document.querySelector("#table");
  return [...all, ...(panel.scrollWidth > panel.clientWidth ? [panel] : [])].map((it) =>
    it.outerHTML.slice(0, 60),
  );
}

for (const width of [390, 900]) {
  test(`at ${width} px nothing runs off the screen`, async () => {
    for (const words of [
      ["report", "v1-host.hotwait"],
      ["report", "v1-measured.hotwait"],
      ["report", saved(LONG_NAME)],
      ["diff", "v1.hotwait", "v1-host.hotwait", "--view", "off-cpu"],
    ]) {
      const seen = await openOutput(words, { width, height: 800 });
      await forEachLook(seen, async (what) =>
        assert.deepEqual(await seen.page.evaluate(overflowing), [], `${what} of ${words}`),
      );
    }
  });
}

test("at 1280 by 720 the table and the graph are both in view", async () => {
  const seen = await open(["v1-host.hotwait"]);
  await forEachLook(seen, async (what) => {
    const [row, height] = [await seen.box("#table tbody tr"), 720];
    assert.ok(row.y + row.height < height / 2, what);
    assert.ok(
      await seen.page.evaluate(() => document.documentElement.scrollHeight <= innerHeight),
      what,
    );
  });
});

/** The least contrast of any element's text with what is behind it, and of the graphs' text with any fill. */
function leastContrast() {
  const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const luminance = (colour) => {
    pen.fillStyle = colour;
    pen.fillRect(0, 0, 1, 1);
    const linear = [...pen.getImageData(0, 0, 1, 1).data].map((it) =>
      it <= 10 ? it / 3294 : ((it / 255 + 0.055) / 1.055) ** 2.4,
    );
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05;
  };
  const behind = (it) => {
    const { backgroundColor } = getComputedStyle(it);
    return backgroundColor.endsWith(", 0)") ? behind(it.parentElement) : backgroundColor;
  };
  const hasText = (it) =>
    it.checkVisibility() &&
    [...it.childNodes].some((node) => node.nodeType === 3 && node.data.trim());
  const pairs = [...document.querySelectorAll("body *")]
    .filter(hasText)
    .map((it) => [getComputedStyle(it).color, behind(it)]);
  const text = getComputedStyle(document.body).color;
  pairs.push(
    ...[...globalThis.fills].filter((it) => it.startsWith("oklch")).map((fill) => [text, fill]),
  );
  globalThis.fills.clear();
  const ratios = pairs.map((pair) => pair.map(luminance)).map(([a, b]) => Math.max(a / b, b / a));
  return Math.min(...ratios);
}

test("all text has a contrast of 4.5 to 1, in both themes", async () => {
  const seen = await open(["v1-host.hotwait", "--idle", "show"]);
  await seen.page.evaluate(() => {
    const { fillRect } = CanvasRenderingContext2D.prototype;
    globalThis.fills = new Set();
    CanvasRenderingContext2D.prototype.fillRect = function (...box) {
      globalThis.fills.add(this.fillStyle);
      fillRect.apply(this, box);
    };
  });
  for (const theme of ["dark", "light"]) {
    await seen.page.evaluate(() => globalThis.fills.clear());
    await seen.click("Dark");
    for (const view of ["cpu", "wall", "causes"]) await seen.navigate({ view });
    await seen.navigate({ search: "s", view: "wall" });
    assert.ok((await seen.page.evaluate(() => globalThis.fills.size)) > 20);
    await forEachLook(seen, async (what) => {
      const least = await seen.page.evaluate(leastContrast);
      assert.ok(least >= 4.5, `${least} in ${what}, ${theme}`);
    });
  }
});
