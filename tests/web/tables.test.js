// What the HTML report opens on, and where its tables lead.

import assert from "node:assert/strict";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { inflateSync } from "node:zlib";
import { open, openOutput } from "./browser.js";
import { hotwait, report, saved } from "./workdir.js";

const HOST = "v1-host.hotwait";
const json = (...flags) => JSON.parse(report(...flags, "--format", "json"));
const pidOf = (comm) =>
  json(HOST, "--view", "processes").processes.find((it) => it.comm === comm).pid;

test("it opens on the stalls with their causes, and on the view that holds the time", async () => {
  const seen = await open(["v1-causes.hotwait"]);
  const [[first]] = await seen.tables();
  assert.deepEqual(
    [first.Who, first.For, first["Because of"]],
    ["holders peek", "lock cache_lock", "refill, asleep (99%)"],
  );
  assert.equal(await seen.chosen("view-tabs"), "Causes");
  assert.match(await seen.text("details"), /87\.4%: \[wait:sleep]$/);

  const busy = await open([HOST, "--comm", "server", "--focus", "compact"]);
  assert.deepEqual(
    [await busy.chosen("view-tabs"), await busy.chosen("table-tabs")],
    ["On the CPU", "Functions"],
  );
  assert.match(
    await busy.text("facts"),
    /^Recorded on 2027-01-02 at .*Made with --comm server --focus compact\./,
  );
  assert.match(await busy.text("title"), /^sh on demo, 3\.17 s/);
});

test("idle waits show where there is nothing else, and only there", async () => {
  const { follow, navigate, all, text } = await open([HOST, "--view", "processes"]);
  const showsIdle = async () => (await all("#idle", "ariaPressed"))[0];
  assert.equal(await showsIdle(), "false");
  await follow(`sh (${pidOf("sh")})`);
  assert.equal(await showsIdle(), "true");
  assert.match(await text("total"), /^3\.1\d /);
  await navigate("back");
  assert.equal(await showsIdle(), "false");
  assert.deepEqual(await all("#idle", "hidden"), [false]);
});

test("a process governs every table, and stays when a function is chosen", async () => {
  const { click, follow, tables, chips, text } = await open([HOST, "--view", "processes"]);
  const label = `idle (${pidOf("idle")})`;
  await follow(label);
  for (const table of ["Stalls", "Locks"]) {
    await click(table);
    // It was a shell until it became this program.
    const others = (await tables())[0].filter((it) => it.Process !== "sh");
    assert.deepEqual([...new Set(others.map((it) => it.Process))], ["idle"]);
  }
  await click("Functions");
  await follow("pay");
  assert.deepEqual(await chips(), [label, "pay"]);
  assert.match(await text("total"), /^963 /);
});

test("a lock's holder is that of the range", async () => {
  const { navigate, tables } = await open([HOST]);
  const holder = async (range) => {
    await navigate({ table: "locks", ...range });
    return (await tables())[0].find((it) => it.Lock === "cache_lock")["Held by"];
  };
  assert.match(await holder({}), /^refill \(8\d%\)/);
  assert.equal(await holder({ from: 1 }), "outage");
});

test("a process that became another program is listed once", async () => {
  const { tables } = await open([HOST, "--view", "processes"]);
  assert.equal((await tables())[0].length, 17);
});

test("a row leads to just its own weight", async () => {
  for (const [capture, table, name, weight] of [
    ["v1-measured.hotwait", "lifetimes", "Site", "Allocated"],
    ["v1-measured.hotwait", "timers", "Called from", "Total"],
    ["v1-measured.hotwait", "address-space", "Mostly by", "Faults"],
    [HOST, "stalls", "Where", "Waited"],
    [HOST, "locks", "Lock", "Waited"],
  ]) {
    const { clickNth, tables, text } = await open([capture, "--view", table]);
    const rows = (await tables())[0].filter((it) => it[name]).slice(0, 8);
    assert.ok(rows.length > 1);
    for (const [nth, row] of rows.entries()) {
      await clickNth(`td[data-heading="${name}"] button`, nth);
      assert.equal(
        (await text("total")).replace(/( events?)?, 100\.0%$/, ""),
        row[`${weight} shown`],
        row[name],
      );
    }
  }
});

test("a chosen row keeps filtering in a range that has none of it, and the next leads out of the lanes", async () => {
  const { follow, press, click, chips, text } = await open([HOST, "--view", "locks"]);
  await follow("till_lock");
  await press("timeline", "End");
  assert.deepEqual([(await chips()).at(-1), await text("total")], ["till_lock", "0, 0.0%"]);
  await click("Lanes");
  await press("timeline", "Escape");
  await follow("cache_lock");
  assert.match(await text("total"), /^1\.56 s/);
});

test("a timer leaves the threads' time as it is, and goes with its view", async () => {
  const timers = await open(["v1-measured.hotwait", "--view", "timers"]);
  const totals = await timers.text("totals");
  await timers.follow("by_malloc");
  assert.equal(await timers.text("totals"), totals);
  await timers.click("On the CPU");
  assert.deepEqual([await timers.chips(), await timers.text("total")], [[], "3 samples, 100.0%"]);
});

test("a zoom goes along from the causes to another view, as far as the program's frames", async () => {
  const { press, click, chips, text } = await open(["v1-causes.hotwait"]);
  await press("flame", "End Enter");
  await click("Wakers");
  assert.match((await chips())[0], /^zoom: .*(futex|lock)/);
  assert.match(await text("total"), /^1\.2\d /);
});

test("the file has nothing of the processes that its filter leaves out", () => {
  const texts = (...flags) => {
    const [, packed] = /id="data".*?>(.*?)</.exec(report(HOST, "--format", "html", ...flags));
    return JSON.parse(inflateSync(Buffer.from(packed, "base64"))).texts;
  };
  assert.ok(texts().includes("refill"));
  const kept = texts("--container", "jobs.service");
  assert.deepEqual(
    ["fetch_stock", "refill", "cache_lock"].map((it) => kept.includes(it)),
    [true, false, false],
  );
});

test("a lock leads to what its holder did, and a wait to its waker or to none", async () => {
  const { click, follow, press, text, chosen, navigate } = await open([
    "v1-causes.hotwait",
    "--view",
    "locks",
  ]);
  await follow("refill (99%)");
  assert.equal(await chosen("view-tabs"), "Causes");
  await press("flame", "End ArrowUp ArrowUp ArrowUp");
  assert.match(await text("details"), /: read_disk$/);
  await follow("cache_lock");
  await press("flame", "End Enter");
  assert.equal(await chosen("view-tabs"), "Wakers");
  assert.match(await text("details"), /^1\.2\d .*\[wait:mutex]$/);

  await navigate({ view: "wall" });
  await press("search", "[ r u n n a b l e ] Enter");
  await press("flame", "Enter");
  await click("Who woke it?");
  assert.match(await text("notice"), /^None: nothing woke this frame/);
  assert.equal(await text("total"), "0, 0.0%");
});

test("a function opens its callers, its callees and its hot lines, with their text under --source", async () => {
  const sources = fileURLToPath(new URL("..", import.meta.url));
  const { follow, tables } = await open([
    HOST,
    "--view",
    "functions",
    "--of",
    "off-cpu",
    "--source-dir",
    sources,
  ]);
  await follow("peek");
  const [calls, lines] = await tables();
  assert.deepEqual(
    calls.slice(0, 2).map((it) => `${it.Side} ${it.Function}`),
    ["called by reader", "called by slow_reader"],
  );
  assert.ok(calls.some((it) => it.Side === "calls" && it.Function.includes("mutex_lock")));
  assert.match(lines[0].Line, /^holders\.c:\d+$/);
  assert.ok(lines[0].Source.length > 0);
  const plain = await open([HOST, "--view", "lines"]);
  assert.ok(!("Source" in (await plain.tables())[0][0]));
});

test("every table sorts by any column, and obeys the search", async () => {
  for (const capture of [HOST, "v1-measured.hotwait"]) {
    const { page, all, click, tables, search } = await open([capture]);
    for (const table of await all("#table-tabs button")) {
      await click(table);
      for (const [nth, heading] of (await all("#table div:first-of-type th")).entries()) {
        await page.evaluate(
          (nth) => document.querySelectorAll("#table th button")[nth].click(),
          nth,
        );
        const cells = (await tables())[0].map((it) => it[heading]);
        const [figures, words] = [
          cells.filter((it) => typeof it === "number"),
          cells.map((it) => String(it).toLowerCase()),
        ];
        if (figures.length > 0)
          assert.deepEqual(
            figures,
            figures.toSorted((a, b) => b - a),
            heading,
          );
        else assert.deepEqual(words, words.toSorted(), heading);
      }
      await search("no such name");
      assert.deepEqual(await tables(), [], table);
      await search("");
    }
  }
  const { tables, search } = await open([HOST, "--view", "locks"]);
  await search("TILL");
  assert.deepEqual(
    (await tables())[0].map((it) => it.Lock),
    ["till_lock"],
  );
});

test("a diff has the command line's changes, and a graph of either side", async () => {
  const words = [
    "diff",
    HOST,
    "--view",
    "off-cpu",
    "--before",
    "0s..0.3s",
    "--after",
    "1.5s..1.8s",
  ];
  const { click, tables, text } = await openOutput(words);
  const { call_sites, functions } = JSON.parse(hotwait(...words, "--format", "json"));
  const us = (row) => [row.Before, row.After].map((ns) => Math.round(ns / 1000));
  assert.deepEqual(
    (await tables())[0].map(us),
    call_sites.map((it) => [it.before, it.after]),
  );
  await click("Functions");
  const byName = Object.fromEntries((await tables())[0].map((it) => [it.Function, us(it)]));
  assert.deepEqual(
    byName,
    Object.fromEntries(functions.map((it) => [it.name, [it.before, it.after]])),
  );
  assert.match(
    await text("facts"),
    /^Before: sh on demo, 300 ms from 0s\..*After: sh on demo, 300 ms from 1\.5s\./,
  );

  const sides = [saved("app;old 500\napp;same 100\n", "before"), saved("app;same 100\n", "after")];
  const folded = await openOutput(["diff", ...sides]);
  await folded.click("Before", "#view-tabs");
  await folded.press("flame", "End");
  assert.equal(await folded.text("details"), "500 samples → 0 samples (-500 samples): old");
});
