// The HTML report's timeline and lanes.

import assert from "node:assert/strict";
import { test } from "node:test";
import { open } from "./browser.js";
import { report } from "./workdir.js";

const HOST = "v1-host.hotwait";

async function drag(page, selector, [from, to], y, options) {
  const box = await (await page.$(selector)).boundingBox();
  await page.mouse.move(box.x + from * box.width, box.y + y);
  await page.mouse.down(options);
  await page.mouse.move(box.x + to * box.width, box.y + y, { steps: 3 });
  await page.mouse.up(options);
}

test("a range is chosen by dragging or with the keys, and a right click chooses none", async () => {
  const { page, press, chips } = await open([HOST]);
  await drag(page, "#timeline", [0.25, 0.5], 9);
  assert.match((await chips())[0], /^0\.79\d*s to 1\.58\d*s$/);
  await press("timeline", "Home PageDown Shift+PageDown Shift+ArrowRight");
  assert.deepEqual(await chips(), ["0.2s to 0.44s"]);
  await press("timeline", "Escape");
  await page.evaluate(() => addEventListener("contextmenu", (event) => event.preventDefault()));
  await drag(page, "#timeline", [0.25, 0.5], 9, { button: "right" });
  assert.deepEqual(await chips(), []);
});

test("a scroll by touch chooses nothing, and a stroke sideways chooses a range", async () => {
  const { page, box, chips } = await open([HOST], { width: 390, height: 600, hasTouch: true });
  const stroke = async (across, up) => {
    const { x, y } = await box("#timeline");
    await page.touchscreen.touchStart(x + 100, y + 40);
    for (const part of [0.2, 0.6, 1])
      await page.touchscreen.touchMove(x + 100 + part * across, y + 40 - part * up);
    await page.touchscreen.touchEnd();
  };
  await stroke(100, 0);
  const chosen = await chips();
  assert.equal(chosen.length, 1);
  await stroke(10, 80);
  assert.deepEqual(await chips(), chosen);
});

test("threads have lanes under their processes and containers, and can be chosen", async () => {
  const { all, click, clickNth, chips, text } = await open([HOST, "--view", "timeline"]);
  const names = () => all("#lane-names button");
  await click("Lanes");
  const [container, process, thread] = await names();
  assert.deepEqual([container, process.split(" ")[0]], ["shop.service", "holders"]);
  await clickNth("#lane-names button", 2);
  assert.deepEqual(await chips(), [`thread ${thread}`]);
  assert.equal((await names()).at(-1), thread);
  assert.match(await text("command"), new RegExp(`--tid ${/\d+/.exec(thread)}`));
});

test("the longest wait of a row opens in the lanes, with the chain that the command line gives", async () => {
  const flags = [HOST, "--view", "stalls", "--focus", "^pay$"];
  const [longest] = JSON.parse(report(...flags, "--format", "json")).longest;
  const { page, all, tables, text, chosen } = await open(flags);
  await page.click('td[data-heading="Max"] button');
  assert.deepEqual([await chosen("view-tabs"), await chosen("table-tabs")], ["Lanes", "Wait"]);
  assert.match(
    await text("details"),
    new RegExp(`^idle \\(${longest.tid}\\): mutex in pay, 120 ms from`),
  );
  const [chain, stack] = await tables();
  const links = longest.chain.map((it) => [
    `${it.comm} (${it.tid})`,
    it.kind,
    it.place,
    it.overlap_us,
  ]);
  assert.ok(links.length > 1);
  assert.deepEqual(
    chain.map((it) => [it["It waited for"], it["Which was"], it.In, Math.round(it.For / 1000)]),
    links,
  );
  assert.deepEqual(
    stack.map((it) => it["Its stack, innermost first"]).sort(),
    longest.stack.slice(1).sort(),
  );
  const names = await all("#lane-names button");
  for (const [thread] of links) assert.ok(names.includes(`↳ ${thread}`), `${thread} in ${names}`);
});

test("the lanes zoom to single waits, which a click or the keys choose", async () => {
  const { page, click, press, text, chips, tables } = await open(["v1-causes.hotwait"]);
  await click("Lanes");
  await drag(page, "#lanes canvas", [0.05, 0.15], 60);
  assert.match((await chips())[0], /^0\.010\d*s to 0\.03\d*s$/);
  await page.click("#lanes canvas", { offset: { x: 300, y: 66 } });
  assert.match(await text("details"), /mutex in peek, [34]\d\.\d ms from/);
  assert.deepEqual(
    (await tables())[0].map((it) => it["Which was"]),
    ["sleep"],
  );
  const colours = await page.evaluate(() => {
    const pen = new OffscreenCanvas(400, 200).getContext("2d", { willReadFrequently: true });
    pen.drawImage(document.querySelector("#lanes canvas"), 0, 0);
    return [66, 86].map((y) => pen.getImageData(300, y, 1, 1).data[3]);
  });
  assert.deepEqual(colours, [255, 255], "the wait's bar, and its holder's beneath it");
  await press("lanes", "Escape Escape Escape Escape Escape");
  assert.deepEqual(await chips(), []);
  const before = await text("details");
  await press("lanes", "ArrowRight ArrowRight Enter +");
  assert.notEqual(await text("details"), before);
  assert.equal((await page.$$("#table h2")).length, 1);
  assert.equal((await chips()).length, 1);
});

test("a history's times are those of the day", async () => {
  const { page, chips, text } = await open(["v1-history"]);
  await drag(page, "#timeline", [0.25, 0.5], 9);
  assert.match((await chips())[0], /^08:34:\d\d(\.\d{1,3})? to 08:34:\d\d(\.\d{1,3})?$/);
  assert.match(await text("command"), /--from 2027-01-02T08:34:/);
});
