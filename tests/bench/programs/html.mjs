// Usage: html.mjs FILE. Opens an HTML report in Chromium, uses each of its controls, and prints the
// microseconds of each action until the browser has drawn its result.

import { pathToFileURL } from "node:url";
import { launch } from "puppeteer-core";

const args = process.getuid() === 0 ? ["--no-sandbox"] : [];
const browser = await launch({ executablePath: "/usr/bin/chromium", args });
const page = await browser.newPage();
await page.setViewport({ width: 1280, height: 720 });
await page.goto(pathToFileURL(process.argv[2]).href);
const timings = await page.evaluate(async () => {
  const drawn = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  while (!document.querySelector("#view-tabs button")) await drawn();
  await drawn();
  const all = [["opening", performance.now()]];
  const timed = async (name, act) => {
    await new Promise((done) => setTimeout(done, 200));
    const start = performance.now();
    await act();
    await drawn();
    all.push([name, performance.now() - start]);
  };
  const button = (within, name) =>
    [...document.querySelectorAll(`${within} button`)].find((it) => !name || it.textContent === name);
  const click = (within, name) => timed(name ?? within, () => button(within, name).click());
  const key = (id, key) => document.getElementById(id).dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
  const back = () =>
    timed("Back", () => new Promise((done) => (addEventListener("hashchange", done, { once: true }), history.back())));
  const search = (value) =>
    timed(`search ${value}`, () => Object.assign(document.getElementById("search"), { value }).dispatchEvent(new Event("input")));
  for (const view of ["On the CPU", "Off the CPU", "Wakers", "Wall", "Causes"]) await click("#view-tabs", view);
  for (const table of ["Stalls", "Locks", "Functions", "Lines", "Processes", "Threads"]) {
    await click("#table-tabs", table);
    if (button("#table th")) await timed(`sorting ${table}`, () => button("#table th:nth-child(3)").click());
  }
  for (const table of ["Threads", "Functions", "Overview"]) {
    await click("#table-tabs", table);
    await timed(`a row of ${table}`, () => button("#table tbody").click());
    await back();
  }
  await timed("zooming", () => ["Home", "ArrowDown", "ArrowDown", "Enter"].map((it) => key("flame", it)));
  for (const text of ["e", "ea", ".*a.*e.*d", ""]) await search(text);
  for (const name of ["Invert", "Invert", "Idle waits", "Idle waits"]) await click("#graph", name);
  await timed("a range", () => key("timeline", "PageDown"));
  await timed("a long range", () =>
    document.getElementById("timeline").dispatchEvent(new KeyboardEvent("keydown", { key: "End", shiftKey: true })),
  );
  for (const name of ["Lanes", "Zoom in", "Zoom in"]) await click("#graph", name);
  await timed("scrolling the lanes", () => document.getElementById("lanes").scrollBy(0, 5000));
  await timed("choosing a wait", () => ["ArrowRight", "Enter"].map((it) => key("lanes", it)));
  return all;
});
for (const [name, ms] of timings) console.log(`${Math.round(ms * 1000)} ${name}`);
await browser.close();
