// The HTML report's flame graph, its search, and its address.

import assert from "node:assert/strict";
import { test } from "node:test";
import { open, visit } from "./browser.js";
import { saved } from "./workdir.js";

const STACKS = "app;draw;copy 30\napp;load;copy 50\napp;load;operator() 20\n";
const ROW = 18;

test("zoom, Escape and inversion", async () => {
  const { page, click, press, text, chips } = await open([saved(STACKS)]);
  await page.click("#flame canvas", { count: 2, offset: { x: 900, y: 2.5 * ROW } });
  assert.deepEqual([await text("total"), await chips()], ["70 samples, 70.0%", ["zoom: load"]]);
  await click("Invert");
  await press("flame", "ArrowDown");
  assert.equal(await text("details"), "50 samples, 50.0%: copy");
  await click("Invert");
  assert.equal(await text("total"), "70 samples, 70.0%");
  await press("flame", "Escape");
  assert.deepEqual(await chips(), ["zoom: app"]);
  await press("flame", "Escape ArrowDown ArrowDown ArrowDown ArrowRight");
  assert.equal(await text("details"), "20 samples, 20.0%: operator()");
});

test("a search is text, unless it can only be a pattern", async () => {
  const stacks =
    "app;run;[runnable] 308\napp;nap;[wait:sleep] 585\napp;operator();[running] 57\napp;operator|;a 50\n";
  const { search, text } = await open([saved(stacks), "--view", "wall"]);
  for (const [query, matched] of [
    ["[runnable]", "30.8% match"],
    ["[WAIT:sleep]", "58.5% match"],
    ["[throttled]", "0.0% match"],
    ["operator()", "5.7% match"],
    ["operator|", "5.0% match"],
    ["operator(", "5.7% match"],
    ["^RUN$|^nap", "89.3% match the pattern"],
  ]) {
    await search(query);
    assert.equal(await text("matched"), matched, query);
  }
});

test("a pattern over long names gets an answer", { timeout: 20_000 }, async () => {
  const name = (nth) =>
    `${"std::map<std::string, ".repeat(80)}t${nth}>::${nth % 4 ? "at" : "find"}`;
  const { search, text } = await open([
    saved(Array.from({ length: 400 }, (_, nth) => `app;${name(nth)} 1`).join("\n")),
  ]);
  await search(".*std.*map.*find.*");
  assert.equal(await text("matched"), "25.0% match the pattern");
});

test("a search keeps to the zoom, and Enter goes to each match", async () => {
  const { press, search, text, chips } = await open([saved(`${STACKS}app;load;rare 0.001\n`)]);
  await search("COPY");
  const found = [];
  for (let nth = 0; nth < 3; nth++) {
    await press("search", "Enter");
    found.push(await text("details"));
  }
  assert.deepEqual(
    found.map((it) => it.split(" ")[0]),
    ["50", "30", "50"],
  );
  await press("flame", "ArrowUp Enter");
  assert.equal(await text("matched"), "71.4% match");
  await search("app");
  assert.equal(await text("matched"), "0.0% match");
  await search("rare");
  await press("search", "Enter");
  assert.deepEqual(await chips(), ["zoom: rare"]);
});

test("with a hundred frames, the hot leaf is in view, and the cursor is drawn on it", async () => {
  const deep = Array.from({ length: 100 }, (_, nth) => `f${nth}`).join(";");
  const { page, press, text } = await open([
    saved(`app;${deep};hot 90\napp;${deep};hot;thin 0.001\napp;cold 10\n`),
  ]);
  const cursorPixels = () =>
    page.evaluate(() => {
      const canvas = document.querySelector("#flame canvas");
      const pen = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d", {
        willReadFrequently: true,
      });
      pen.drawImage(canvas, 0, 0);
      const { data } = pen.getImageData(canvas.width - 100, 0, 1, canvas.height);
      return data.filter((red, at) => at % 4 === 0 && red < 120 && data[at + 3] > 200).length;
    });
  assert.match(await text("details"), /: hot$/);
  for (const keys of ["ArrowDown", "Home", "End"]) {
    await press("flame", keys);
    assert.ok((await cursorPixels()) >= 2, keys);
  }
  assert.match(await text("details"), /: hot$/);
});

test("a long name is shortened in a table, and is whole in the details to be copied", async () => {
  const name = `shop::Cart<${"std::vector<std::string>, ".repeat(9)}int>::total(std::map<int, long> const&) const`;
  const { all, click, press, tables } = await open([saved(`app;${name} 5\n`)]);
  assert.equal((await tables())[0][0]["Function shown"], "shop::Cart<…>::total(…) const");
  await press("flame", "End");
  await click("Copy name");
  await press("search", "Control+v");
  assert.deepEqual(await all("#search", "value"), [name]);
});

test("the address holds the state: for a reload, for Back, and for a colleague", async () => {
  const seen = await open(["v1-host.hotwait"]);
  const look = async ({ chips, text, chosen, all, tables }) => [
    ...[await chips(), await chosen("view-tabs"), await chosen("table-tabs"), await tables()],
    ...[await text("total"), await text("matched"), await all("#search", "value")],
    await all("#invert", "ariaPressed"),
  ];
  const looks = [];
  for (const step of [
    () => seen.click("Off the CPU"),
    () => seen.press("timeline", "End"),
    () => seen.click("Containers"),
    () => seen.follow("shop.service"),
    () => seen.press("flame", "Home ArrowDown Enter"),
    () => seen.click("Invert"),
    () => seen.press("search", "s h o p"),
  ]) {
    looks.push(await look(seen));
    await step();
    assert.notDeepEqual(await look(seen), looks.at(-1), String(step));
  }
  const last = await look(seen);
  assert.deepEqual(await look(await visit(await seen.page.evaluate(() => location.href))), last);
  await seen.page.bringToFront();
  await seen.page.reload();
  await seen.ready();
  assert.deepEqual(await look(seen), last);
  for (const before of looks.reverse()) {
    await seen.navigate("back");
    assert.deepEqual(await look(seen), before);
  }
});

test("an address that is damaged shows what it can", async () => {
  const { navigate, text } = await open(["v1-host.hotwait"]);
  const fields =
    "view lanes table sort from to container pid tid focus row function wait zoom leaves waiter".split(
      " ",
    );
  for (const field of fields) {
    for (const value of ["x", "-1", "1e99", "stalls.9", "constructor"]) {
      await navigate({ [field]: value });
      assert.doesNotMatch(await text("totals"), /NaN/, `${field}=${value}`);
    }
  }
});

test("kinds of frame have colours of their own, in light and in dark", async () => {
  const stacks = saved("app;run_[j];get_[i];read_[k];[wait:disk] 3\napp;[wait:mutex] 1\n");
  const { page, all, click } = await open([stacks, "--view", "off-cpu"]);
  const look = () =>
    page.evaluate(() => {
      const pen = new OffscreenCanvas(500, 120).getContext("2d", { willReadFrequently: true });
      pen.drawImage(document.querySelector("#flame canvas"), 0, 0);
      const rows = [1, 2, 3, 4, 5].map((row) => pen.getImageData(400, row * 18 + 5, 1, 1).data);
      return [...rows.map(String), getComputedStyle(document.body).color];
    });
  const first = await look();
  await click("Dark");
  assert.equal(new Set([...first, ...(await look())]).size, 12);
  const legend = await all("#legend li");
  assert.deepEqual(legend, ["user code", "kernel", "inlined", "JIT", "lock", "disk"]);
});

test("names stay text", async () => {
  const name = "</script><!--<img src=x onerror=console.log(1)>&amp $& \u2028\"'";
  const { page, text } = await open([saved(`app;${name} 5\n`)]);
  await page.click("#table tbody button");
  for (const id of ["table", "command"])
    assert.match(await text(id), /<\/script><!--<img .*&amp \\?\$& /);
  assert.equal(await page.$("img"), null);
});

test("a hundred thousand stacks are all there", async () => {
  const path = (number) => [...number.toString(4).padStart(9, "0")].map((it, at) => `f${at}_${it}`);
  const lines = Array.from({ length: 100_000 }, (_, number) => `app;${path(number).join(";")} 1`);
  const { search, click, text } = await open([saved(lines.join("\n"))]);
  await search("f8_3");
  await click("Invert");
  assert.equal(await text("matched"), "25.0% match");
  assert.equal(await text("total"), "100,000 samples, 100.0%");
});
