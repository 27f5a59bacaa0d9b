// Opening reports in the system's Chromium, or with BROWSER=firefox in its Firefox. Any error on a page,
// and any request that it makes, fails the test.

import assert from "node:assert/strict";
import { join } from "node:path";
import { after, afterEach } from "node:test";
import { pathToFileURL } from "node:url";
import { launch } from "puppeteer-core";
import { directory, hotwait } from "./workdir.js";

const browser = await launch(
  process.env.BROWSER === "firefox"
    ? { browser: "firefox", executablePath: "/usr/bin/firefox-esr" }
    : // As root it starts only without its sandbox.
      { executablePath: "/usr/bin/chromium", args: process.getuid() === 0 ? ["--no-sandbox"] : [] },
);
after(() => browser.close());

const [troubles, pages] = [[], []];
afterEach(async () => {
  for (const page of pages.splice(0)) await page.close();
  assert.deepEqual(troubles.splice(0), []);
});

/** Writes a report with these flags, and opens it. */
export function open(flags, viewport) {
  return openOutput(["report", ...flags], viewport);
}

export function openOutput(words, viewport) {
  hotwait(...words, "-o", "page.html");
  return visit(pathToFileURL(join(directory, "page.html")).href, viewport);
}

export async function visit(address, viewport = { width: 1280, height: 720 }) {
  const page = await browser.newPage();
  pages.push(page);
  await page.setViewport(viewport);
  page.on("pageerror", (error) => troubles.push(error.stack));
  page.on("console", (message) => troubles.push(message.text()));
  page.on("request", (it) => it.url().startsWith(address.split("#")[0]) || troubles.push(it.url()));
  const ready = () => page.waitForSelector("#view-tabs button");
  await page.goto(address);
  await ready();
  // Handles to elements take many round trips each in Firefox, so this uses none.
  const all = (selector, property = "textContent") =>
    page.evaluate(
      (selector, property) => [...document.querySelectorAll(selector)].map((it) => it[property]),
      selector,
      property,
    );
  const clickNth = async (selector, nth) =>
    page.mouse.click(...(await page.evaluate(middleInView, selector, nth)));
  const click = async (name, within = "body") => {
    const nth = (await all(`${within} button`)).indexOf(name);
    assert.ok(nth >= 0, `there is no button "${name}" in ${within}`);
    await clickNth(`${within} button`, nth);
  };
  return {
    page,
    ready,
    all,
    click,
    clickNth,
    /** One in the table that is shown. */
    follow: (name) => click(name, "#table tbody"),
    box: async (selector) => (await page.$(selector)).boundingBox(),
    text: async (id) => (await all(`#${id}`))[0],
    chosen: async (id) => (await all(`#${id} [aria-pressed="true"]`))[0],
    chips: () => all("#chips button", "title"),
    search: (text) =>
      page.$eval(
        "#search",
        (box, value) => Object.assign(box, { value }).dispatchEvent(new Event("input")),
        text,
      ),
    async press(id, keys) {
      await page.focus(`#${id}`);
      for (const chord of keys.split(" ").map((it) => it.split(/\+(?=.)/))) {
        for (const key of chord) await page.keyboard.down(key);
        for (const key of chord.reverse()) await page.keyboard.up(key);
      }
    },
    /** Goes to an address with these fields, or "back", and waits until that is shown. */
    navigate: (fields) => page.evaluate(navigate, fields),
    /** The rows of each table that is shown: by heading, each cell's exact figure or whole text. */
    tables: () => page.evaluate(readTables),
  };
}

function middleInView(selector, nth) {
  const element = document.querySelectorAll(selector)[nth];
  const middle = () => {
    const { x, y, width, height } = element.getBoundingClientRect();
    return [x + width / 2, y + height / 2];
  };
  if (!element.contains(document.elementFromPoint(...middle())))
    element.scrollIntoView({ block: "center" });
  return middle();
}

function navigate(fields) {
  return new Promise((resolve) => {
    addEventListener("hashchange", () => resolve(), { once: true });
    if (fields === "back") history.back();
    else location.hash = new URLSearchParams({ ...fields, fresh: performance.now() });
  });
}

function readTables() {
  for (const more of document.querySelectorAll("#table table + button")) {
    while (!more.hidden) more.click();
  }
  const cellsOf = (row) =>
    [...row.cells].flatMap((cell) => {
      const [{ heading, value }, whole] = [cell.dataset, cell.querySelector("abbr")?.title];
      return [
        [heading, value ? Number(value) : (whole ?? cell.textContent)],
        [`${heading} shown`, cell.textContent],
      ];
    });
  return [...document.querySelectorAll("#table tbody")].map((body) =>
    [...body.rows].map((row) => Object.fromEntries(cellsOf(row))),
  );
}
