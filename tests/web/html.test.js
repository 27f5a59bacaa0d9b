// The HTML report, in the system's Chromium.

import assert from "node:assert/strict";
import { join } from "node:path";
import { after, afterEach, test } from "node:test";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";
import { directory, report, saved } from "./workdir.js";

const browser = await chromium.launch({ executablePath: "/usr/bin/chromium" });
after(() => browser.close());

const troubles = [];
afterEach(() => assert.deepEqual(troubles.splice(0), []));

async function open(flags, options) {
  report("-o", "report.html", ...flags);
  const url = pathToFileURL(join(directory, "report.html")).href;
  const page = await browser.newPage({ offline: true, ...options });
  page.on("pageerror", (error) => troubles.push(error.message));
  page.on("console", (message) => troubles.push(message.text()));
  page.on("request", (request) => request.url() === url || troubles.push(request.url()));
  await page.goto(url);
  const button = (name) => page.getByRole("button", { name, exact: true }).first();
  return {
    page,
    button,
    click: (name) => button(name).click(),
    text: (id) => page.locator(`#${id}`).innerText(),
    async press(id, keys) {
      await page.locator(`#${id}`).focus();
      for (const key of keys.split(" ")) await page.keyboard.press(key);
    },
  };
}

async function descendTo(pattern, { press, text }) {
  for (let depth = 0; depth < 60 && !pattern.test(await text("details")); depth++) {
    await press("flame", "ArrowDown");
  }
  assert.match(await text("details"), pattern);
}

test("each view has the total that the command line gives", async () => {
  const { click, text } = await open(["--idle", "show"]);
  for (const [view, total] of [
    ["Off the CPU", "4.89 ±0.01 s"],
    ["Wall", "4.90 ±0.01 s"],
    ["Wakers", "4.87 ±0.01 s"],
    ["On the CPU", "10 samples"],
  ]) {
    await click(view);
    assert.equal(await text("details"), `${total}, 100.0%: all`);
  }
});

test("a lock leads to what its holder did, and the causes add up to the wall time", async () => {
  const seen = await open(["causes.hotwait", "--idle", "show"]);
  for (const view of ["Wall", "Causes"]) {
    await seen.click(view);
    assert.match(await seen.text("details"), /^1\.82 .*100\.0%: all/);
  }
  await seen.click("Locks");
  await seen.click("refill");
  assert.equal(await seen.button("Causes").getAttribute("aria-pressed"), "true");
  await descendTo(/read_disk/, seen);
});

test("a lock leads to its stacks, and its wait to the waker", async () => {
  const seen = await open([]);
  await seen.click("Locks");
  assert.match(
    await seen.text("table"),
    /664 ms\s+10\s+120 ms\s+120 ms\s+mutex.*till_lock\s+serve/,
  );
  await seen.click("till_lock");
  assert.match(await seen.text("details"), /^664 ms/);
  await descendTo(/\[wait:mutex]$/, seen);
  await seen.press("flame", "Enter");
  assert.equal(await seen.button("Wakers").getAttribute("aria-pressed"), "true");
  await descendTo(/: serve$/, seen);
});

test("stalls, processes and containers lead to their stacks", async () => {
  const { page, click, text } = await open(["--view", "wall"]);
  for (const table of ["Stalls", "Processes", "Containers"]) {
    await click(table);
    const link = page.locator("#table button").first();
    const name = await link.innerText();
    await link.click();
    assert.equal(await text("chips"), `✕ ${name}`);
    assert.match(await text("details"), /^[\d.]+ (±[\d.]+ )?m?s, 100.0%: all/);
  }
});

test("faults, allocations and timed calls lead from their tables to their stacks", async () => {
  const { page, click, text } = await open(["measured.hotwait"]);
  for (const [table, name, total] of [
    ["Lifetimes", "leaking", "50.0 kB"],
    ["Timers", "by_malloc", "4.37 ms"],
    ["Address space", "lending", "1"],
  ]) {
    await click(table);
    await page.locator("#table").getByRole("button", { name, exact: true }).first().click();
    assert.equal(await text("details"), `${total}, 100.0%: all`);
    await page.locator("#chips button").click();
  }
});

test("a range on the timeline has the time that --from and --to give", async () => {
  const { page, press, text } = await open(["--view", "off-cpu", "--idle", "show"]);
  const assertAgrees = async () => {
    const [, from, to] = /✕ (\S+) to (\S+)/.exec(await text("chips"));
    const flags = ["--view", "off-cpu", "--format", "json", "--from", from, "--to", to];
    const us = JSON.parse(report(...flags)).stacks.reduce((sum, it) => sum + it.weight, 0);
    const [, value, unit] = /^([\d.]+) (?:±[\d.]+ )?(m?s)/.exec(await text("details"));
    assert.ok(Math.abs((value * (unit === "s" ? 1e6 : 1e3)) / us - 1) < 0.01, `${value} ${us}`);
  };
  const { x, y, width } = await page.locator("#timeline").boundingBox();
  await page.mouse.move(x + width / 4, y + 9);
  await page.mouse.down();
  await page.mouse.move(x + width / 2, y + 9);
  await page.mouse.up();
  await page.locator("#chips button").waitFor();
  await assertAgrees();
  await press("timeline", "Home PageDown Shift+PageDown Shift+ArrowRight");
  await assertAgrees();
  await press("timeline", "Escape");
  assert.equal(await text("chips"), "");
});

test("the tables and a frame's details have the margins that the command line gives", async () => {
  const { page, click, text } = await open(["sites.hotwait", "--view", "off-cpu"]);
  const time = /[\d.]+ ±[\d.]+ m?s/;
  const lines = report("sites.hotwait", "--view", "stalls").split("\nLongest")[0].split("\n");
  const estimates = lines.flatMap((line) => time.exec(line) ?? []);
  assert.ok(estimates.length > 1, lines.join("\n"));
  await click("Stalls");
  for (const estimate of estimates) assert.ok((await text("table")).includes(estimate), estimate);
  await page.locator("#table tr", { hasText: estimates[0] }).locator("button").first().click();
  assert.equal(await text("details"), `${estimates[0]}, 100.0%: all`);
  assert.match(await text("range"), /threads ran and [\d.]+ (±[\d.]+ )?stalled/);
});

test("a cause has the share that the command line gives", async () => {
  const { click, text } = await open(["causes.hotwait"]);
  const causes = report("causes.hotwait", "--view", "stalls").match(/\w+, \w+ \(\d+%\)/g);
  assert.ok(causes.length > 0);
  await click("Stalls");
  for (const cause of causes) assert.ok((await text("table")).includes(cause), cause);
});

test("zoom, search and inversion", async () => {
  const stacks = "app;draw;copy 30\napp;load;copy 50\napp;load;operator() 20\n";
  const { page, click, press, text } = await open([saved(stacks)]);
  await page.locator("#flame canvas").click({ position: { x: 5, y: 45 } });
  assert.deepEqual(
    [await text("details"), await text("chips")],
    ["30 samples, 30.0%: draw", "✕ zoom"],
  );
  await press("flame", "Escape ArrowDown ArrowDown ArrowDown ArrowRight");
  assert.equal(await text("details"), "20 samples, 20.0%: operator()");
  await press("flame", "/ ^ c o p y");
  assert.equal(await text("matched"), "80.0% match");
  await page.locator("#search").fill("operator(");
  assert.equal(await text("matched"), "20.0% match");
  await click("Invert");
  await press("flame", "ArrowDown");
  assert.equal(await text("details"), "80 samples, 80.0%: copy");
});

test("kinds of frame have colours of their own, in light and in dark", async () => {
  const stacks = saved("app;run_[j];get_[i];read_[k];[wait:disk] 3\napp;[wait:mutex] 1\n");
  const { page, click } = await open([stacks, "--view", "off-cpu"], { colorScheme: "dark" });
  const look = () =>
    page.evaluate(() => {
      const pen = new OffscreenCanvas(500, 120).getContext("2d", { willReadFrequently: true });
      pen.drawImage(document.querySelector("#flame canvas"), 0, 0);
      const rows = [1, 2, 3, 4, 5].map((row) => pen.getImageData(400, row * 18 + 2, 1, 1).data);
      return [...rows.map(String), getComputedStyle(document.body).color];
    });
  const dark = await look();
  await click("Dark");
  assert.equal(new Set([...dark, ...(await look())]).size, 12);
  const legend = await page.locator("#legend li").allInnerTexts();
  assert.deepEqual(legend, ["user code", "kernel", "inlined", "JIT", "lock", "disk"]);
});

test("names stay text", async () => {
  const name = "</script><!--<img src=x onerror=console.log(1)>&amp $& \u2028\"'";
  const { page, button } = await open([saved(`app;${name} 5\n`)]);
  await page.locator("#table button").first().click();
  assert.match(await page.locator("#chips").textContent(), /<\/script><!--<img .*&amp \$& /);
  assert.equal(await page.locator("img").count(), 0);
  assert.ok(await button("Invert").isVisible());
});

test("a hundred thousand stacks are all there", async () => {
  const path = (number) => [...number.toString(4).padStart(9, "0")].map((it, at) => `f${at}_${it}`);
  const lines = Array.from({ length: 100_000 }, (_, number) => `app;${path(number).join(";")} 1`);
  const { page, click, text } = await open([saved(lines.join("\n"))]);
  await page.locator("#search").fill("f8_3");
  await click("Invert");
  assert.equal(await text("matched"), "25.0% match");
  assert.equal(await text("details"), "100,000 samples, 100.0%: all");
});
