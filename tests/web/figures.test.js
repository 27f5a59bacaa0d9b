// For any selection, each of the HTML report's figures equals that of `hotwait report` with the flags that
// the page names. CAPTURES and ROUNDS try other captures, and more selections.

import assert from "node:assert/strict";
import { test } from "node:test";
import { open } from "./browser.js";
import { report, seeded } from "./workdir.js";

/** With how many selections of each. Faults take more to show in a history, or under patterns. */
const CASES = process.env.CAPTURES?.split(",").map((words) => [words, 6]) ?? [
  ["v1.hotwait", 6],
  ["v1-causes.hotwait", 6],
  ["v1-sites.hotwait", 6],
  ["v1-tasks.hotwait", 12],
  ["v1-measured.hotwait", 6],
  ["v1-arm64.hotwait", 6],
  ["v1-agent.hotwait", 12],
  ["v1-history/2027-01-02T08-34-41.483Z.hotwait", 6],
  ["v1-host.hotwait", 6],
  ["v1-host.hotwait --from 0.3s --to 1.1s --by thread", 6],
  ["v1-host.hotwait --exclude ^main$ --min-wait 2ms", 16],
  ["v1-sites.hotwait --focus ^echo$", 12],
];
const UNITS = { ns: 1, µs: 1e3, ms: 1e6, s: 1e9 };

function assertNear(found, expected, slack, what) {
  assert.ok(Math.abs(found - expected) <= slack, `${what}: ${found}, and not ${expected}`);
}

/** Rounding may go either way in the last digit of each number in a text. */
function assertSameText(found, expected, what) {
  const [ours, theirs] = [found, expected].map((it) => it.split(/(\d+(?:\.\d+)?)/));
  const isNear = (part, nth) =>
    part === theirs[nth] ||
    (nth % 2 === 1 &&
      Math.abs(part - theirs[nth]) <= 1.01 / 10 ** (part.split(".")[1]?.length ?? 0));
  assert.ok(
    ours.length === theirs.length && ours.every(isNear),
    `${what}: "${found}", and not "${expected}"`,
  );
}

/** A time's margin as it is shown, against one in microseconds. */
function assertMargin(shown, us, what) {
  const [, digits = "", margin = 0, unit] = /^\d+(?:\.(\d+))?(?: ±([\d.]+))? ?(\S*)$/.exec(shown);
  const scale = UNITS[unit] ?? 1;
  assertNear(
    margin * scale,
    us * 1000,
    (0.51 * scale) / 10 ** digits.length + 2000,
    `${what}'s margin`,
  );
}

/** Pairs the page's rows with the command's, of which there must be the same. */
function paired(rows = [], keyOfRow, expected, keyOfExpected, what) {
  const sorted = (all, keyOf) =>
    all.map((it) => [keyOf(it).join(" | "), it]).sort(([a], [b]) => Number(a > b) - Number(a < b));
  const [ours, theirs] = [sorted(rows, keyOfRow), sorted(expected, keyOfExpected)];
  assert.deepEqual(
    ours.map(([key]) => key),
    theirs.map(([key]) => key),
    `the rows of ${what}`,
  );
  return ours.map(([key, row], nth) => [row, theirs[nth][1], `${what}, ${key}`]);
}

function assertWaits(row, it, what) {
  assertNear(row.Waited / 1000, it.wait_us, 1.5, what);
  assertMargin(row["Waited shown"], it.margin_us, what);
  assertNear(row.Count, it.count, 0, `${what}'s count`);
  if (it.is_of_tasks) assert.equal(row["p99 shown"], "-", `${what}'s p99`);
  else assertNear(row.p99 / 1000, it.p99_us, 0.51, `${what}'s p99`);
  if (it.is_of_tasks && it.max_us === 0) assert.equal(row["Max shown"], "-", `${what}'s maximum`);
  else assertNear(row.Max / 1000, it.max_us, 0.51, `${what}'s maximum`);
}

function withShare(text, part, whole) {
  return Math.round((100 * part) / whole) < 100
    ? `${text} (${Math.round((100 * part) / whole)}%)`
    : text;
}

/** The place that has the most of a lock's time, if JSON lists all of its stacks. */
function assertHeaviest(found, shares, whole, what) {
  const sums = new Map();
  for (const { place, wait_us } of shares) sums.set(place, (sums.get(place) ?? 0) + wait_us);
  const most = Math.max(...sums.values());
  const [place] = [...sums].find(([place, us]) => us >= most - 2 && found.startsWith(place)) ?? [
    "",
  ];
  if (shares.length < 20) assertSameText(found, place && withShare(place, most, whole), what);
}

/** A view's weight in the page's nanoseconds or thousandths, against JSON's. */
function assertWeight(found, weight, us, what) {
  assertNear(found / 1000, us ?? weight, us === null ? 0.51 : 1.5 + us / 1e6, what);
}

/** As the overview may shorten it: without lines and parameters, and cut where the other text is. */
function brief(text, other = "") {
  const short = text.replace(/ \([^()]*:\d+\)|\b\([^()]*\)( const)?/g, "");
  return other.endsWith("…") ? `${short.slice(0, other.length - 1)}…` : short;
}

/** By table: compares what it shows with the command's output. */
const CHECKS = {
  async overview({ tables, text, totals, showsIdle }) {
    const lines = text().split("\n");
    const expected = lines.filter((it) => /^(Thread time|Parked tasks)/.test(it));
    // With `--idle hide`, the command has no idle time to report.
    const cut = (line) => (showsIdle ? line : line.split(", idle")[0]);
    assertSameText(totals.split(". ").map(cut).join(), expected.map(cut).join(), "the totals");
    const start = lines.findIndex((it) => /^ *STALLED {2}/.test(it));
    const rows =
      start < 0
        ? []
        : lines
            .slice(start + 1)
            .filter((_, nth, all) =>
              all.slice(0, nth + 1).every((it) => /^ *\d[\d. ±]*[mµn]?s {2}/.test(it)),
            );
    const ours = tables.find((it) => "Stalled" in it[0]) ?? [];
    assert.equal(Math.min(ours.length, 10), rows.length, "the overview's rows");
    for (const line of rows) {
      const [time, who, awaited, ...cause] = line.trim().split(/ {2,}/);
      const same = ours.filter((it) => brief(it.Who, who) === brief(who) && it.For === awaited);
      const [ns] = [Number.parseFloat(time) * UNITS[time.split(" ").at(-1)]];
      const [row] = same.sort((a, b) => Math.abs(a.Stalled - ns) - Math.abs(b.Stalled - ns));
      assert.ok(row, `the overview lacks ${line}`);
      assertSameText(row["Stalled shown"], time, who);
      if (!cause.join().includes("…"))
        assertSameText(brief(row["Because of"]), brief(cause.join(" ")), who);
    }
  },

  stalls({ tables, json }) {
    const { stalls, idle } = json("stalls");
    const pairs = [stalls, idle]
      .filter((it) => it.length > 0)
      .flatMap((expected, nth) =>
        paired(
          tables[nth],
          (it) => [it.Process, it.Kind, it.Where, it.Peer ?? "", it["Count shown"].startsWith("≥")],
          expected,
          (it) => [it.comm, it.kind, it.place, it.peer ?? "", it.is_of_tasks],
          "stalls",
        ),
      );
    assert.equal(tables.flat().length, pairs.length);
    for (const [row, it, what] of pairs) {
      assertWaits(row, it, what);
      const cause = it.cause
        ? withShare(it.cause.text, it.cause.wait_us, it.wait_us)
        : (it.ended_by ?? "");
      assertSameText(row["Because of"], cause, what);
    }
  },

  locks({ tables, json }) {
    const pairs = paired(
      tables[0],
      (it) => [it.Process, it.Kind, it.Lock],
      json("locks").locks,
      (it) => [it.comm, it.kind, it.name],
      "locks",
    );
    for (const [row, it, what] of pairs) {
      assertWaits(row, it, what);
      assertHeaviest(row["Held by"], it.holders, it.wait_us, `${what}'s holder`);
      assertHeaviest(row["Released by"], it.releasers, it.wait_us, `${what}'s releaser`);
    }
  },

  functions({ tables, json, view, focus }) {
    const { functions } = json("functions", "--of", view);
    const pairs = paired(
      tables[0],
      (it) => [it.Function ?? it["Woken by"]],
      functions,
      (it) => [it.name],
      `${view} under ${focus}`,
    );
    for (const [row, it, what] of pairs) {
      assertWeight(row.Self, it.self, it.self_us, what);
      assertWeight(row.Total, it.total, it.total_us, what);
    }
  },

  function({ tables, json, view, focus }) {
    const { functions, total, total_us } = json("functions", "--of", view);
    const { callers = [], callees = [] } = functions.find((it) => it.name === focus) ?? {};
    const calls = (tables.find((it) => "Side" in it[0]) ?? []).filter((it) => it.Side !== "itself");
    const expected = [
      ...callers.map((it) => ["called by", it]),
      ...callees.map((it) => ["calls", it]),
    ];
    for (const [row, [, it], what] of paired(
      calls,
      (it) => [it.Side, it.Function],
      expected,
      ([side, it]) => [side, it.name],
      focus,
    )) {
      if (view !== "cpu") assertNear(row.Weight / 1000, it.weight, 1.5 + it.weight / 1e6, what);
      else
        assertNear(
          Number.parseFloat(row["Weight shown"].replaceAll(",", "")),
          it.weight,
          total_us / total ? 1 : 0,
          what,
        );
    }
  },

  lines({ tables, json, view }) {
    const keyOf = (it) => [it.function, `${it.file.split("/").at(-1)}:${it.line}`];
    for (const [row, it, what] of paired(
      tables[0],
      (it) => [it.Function, it.Line],
      json("lines", "--of", view).lines,
      keyOf,
      view,
    )) {
      const weights =
        view === "cpu"
          ? ["Self shown", "Total shown"].map((it) =>
              Number.parseFloat(row[it].replaceAll(",", "")),
            )
          : [row.Self / 1000, row.Total / 1000];
      assertNear(weights[0], it.weight, 1.5, what);
      assertNear(weights[1], it.total, 1.5 + it.total / 1e6, what);
    }
  },

  processes({ tables, json }) {
    const expected = json("processes").processes.sort((a, b) => a.start_us - b.start_us);
    const rows = tables[0]?.sort((a, b) => a.Start - b.Start);
    for (const [row, it, what] of paired(
      rows,
      (it) => [it.Process],
      expected,
      (it) => [`${it.comm} (${it.pid || "many"})`],
      "processes",
    )) {
      // Of an agent's folder, the command counts from the first file that the range needs.
      assertNear(
        (row.Start - rows[0].Start) / 1000,
        it.start_us - expected[0].start_us,
        1.5,
        `${what}'s start`,
      );
      assertNear(row.CPU / 1000, it.cpu_us, 1.5, what);
      assertNear(row.Wall / 1000, it.wall_us, 1.5, `${what}'s life`);
      assert.equal(row["Wall shown"].startsWith("≥"), !it.has_ended, what);
    }
  },

  threads({ tables, json, showsIdle }) {
    const [rows = []] = tables;
    const ran = json("summary").threads.filter((it) => it.cpu_us > 2);
    for (const it of ran) {
      const same = rows.filter((row) => row.Thread === `${it.comm} (${it.tid || "many"})`);
      assert.ok(
        same.some((row) => Math.abs(row.CPU / 1000 - it.cpu_us) <= 1.5),
        `thread ${it.tid}'s ${it.cpu_us} µs`,
      );
    }
    const { timeline } = json("timeline");
    const sum = (all, key) => all.reduce((total, it) => total + (it[key] ?? 0), 0);
    assertNear(
      sum(rows, "Stalled") / 1000,
      sum(timeline, "stalled_us"),
      timeline.length,
      "stalled time",
    );
    if (showsIdle)
      assertNear(sum(rows, "Idle") / 1000, sum(timeline, "idle_us"), timeline.length, "idle time");
  },

  lifetimes({ tables, json }) {
    for (const [row, it, what] of paired(
      tables[0],
      (it) => [it.Process, it.Site],
      json("lifetimes").sites,
      (it) => [it.comm, it.place],
      "lifetimes",
    )) {
      const unfreed = it.bytes > it.unknown_bytes ? it.unfreed_bytes : "-";
      const expected = [
        it.bytes,
        it.blocks,
        unfreed,
        it.p50_ns ?? "-",
        it.p99_ns ?? "-",
        it.max_ns ?? "-",
      ];
      assert.deepEqual(
        [row.Allocated, row.Blocks, row["Not freed"], row.p50, row.p99, row.Max],
        expected,
        what,
      );
    }
  },

  timers({ tables, json }) {
    const expected = json("timers").functions.flatMap((it) => [
      [it.name, "", it],
      ...it.callers.map((from) => [it.name, from.name, from]),
    ]);
    for (const [row, [, , it], what] of paired(
      tables[0],
      (it) => [it.Function, it["Called from"]],
      expected,
      (it) => it.slice(0, 2),
      "timers",
    )) {
      const us = (ns) => (ns === "-" ? null : Math.round(ns / 1000));
      assert.deepEqual(
        [
          row.Calls,
          row.Unfinished,
          us(row.Total),
          us(row["On CPU"]),
          us(row.Overhead),
          row.p50,
          row.p99,
          row.Max,
        ],
        [
          it.calls,
          it.unfinished_calls,
          it.total_us,
          it.cpu_us,
          it.probe_us,
          it.p50_ns ?? "-",
          it.p99_ns ?? "-",
          it.max_ns ?? "-",
        ],
        what,
      );
    }
  },

  "address space"({ tables, json }) {
    const keyOf = (it) => [`${it.comm} (${it.pid})`, it.name, it.start];
    for (const [row, it, what] of paired(
      tables[0],
      (it) => [it.Process, it.Segment, it["Start shown"]],
      json("address-space").segments,
      keyOf,
      "segments",
    )) {
      assert.deepEqual(
        [row.Faults, row.Major, row.Size, row["Mostly by"]],
        [it.faults, it.major_faults, it.bytes, it.place],
        what,
      );
    }
  },
};

function selection(random, { threads, processes, recording }, start, functions) {
  const [thread, maybe] = [
    random.pick(threads),
    (chance, fields) => (random() < chance ? fields : {}),
  ];
  const times = [random(), random()]
    .sort()
    .map((part) => (start + Math.round(part * recording.elapsed_us)) / 1e6);
  const container = processes.find((it) => it.pid === thread.pid)?.container;
  const focus = random.pick(functions);
  return {
    idle: random.pick(["show", "hide"]),
    ...maybe(0.6, { from: times[0] }),
    ...maybe(0.6, { to: times[1] }),
    ...maybe(0.35, { pid: thread.pid }),
    ...maybe(0.15, { tid: thread.tid }),
    ...maybe(container ? 0.3 : 0, { container }),
    ...maybe(0.3, { focus, function: focus }),
  };
}

for (const [words, rounds] of CASES) {
  test(`any selection of ${words} has the command line's figures`, async () => {
    const [made, random] = [words.split(" "), seeded()];
    const { all, click, navigate, tables, text } = await open(made);
    const jsonOf = (flags, view, ...more) =>
      JSON.parse(report(...flags, "--format", "json", "--view", view, ...more));
    const summary = jsonOf(made, "summary");
    const start = jsonOf(made, "timeline").timeline[0].start_us;
    const named = jsonOf(made, "functions", "--of", "wall").functions.filter(
      (it) => it.kind !== "label",
    );
    const functions = named
      .sort((a, b) => b.total - a.total)
      .slice(0, 30)
      .map((it) => it.name);
    const views = [];
    for (const tab of (await all("#view-tabs button")).slice(0, -1)) {
      await click(tab, "#view-tabs");
      views.push(/--view (\S+)/.exec(await text("command"))[1]);
    }
    const names = (await all("#table-tabs button")).map((it) => it.toLowerCase());
    for (let round = 0; round < Number(process.env.ROUNDS ?? rounds); round++) {
      const fields = round === 0 ? { idle: "show" } : selection(random, summary, start, functions);
      // The command takes a second --focus as another that may match.
      if (words.includes("--focus")) Object.assign(fields, { focus: "", function: "" });
      const checked = [
        ...names.filter((it) => it in CHECKS),
        ...(fields.focus ? ["function"] : []),
      ];
      for (const [table, view] of [
        ...checked.map((it) => [it, random.pick(views)]),
        ...views.map((it) => ["functions", it]),
      ]) {
        await navigate({ ...fields, table, view });
        const command = (await text("command")).split(/--view \S+/)[1];
        const flags = [
          made[0],
          ...[...command.matchAll(/'(.*?)'(?= |$)|\S+/g)].map(([word, quoted]) => quoted ?? word),
        ];
        try {
          await CHECKS[table]({
            ...{ view, focus: fields.focus, showsIdle: fields.idle === "show" },
            tables: await tables(),
            totals: await text("totals"),
            json: (...more) => jsonOf(flags, ...more),
            text: () => report(...flags),
          });
        } catch (error) {
          assert.fail(`${table} of ${view}, with ${flags.join(" ")}\n${error.message}`);
        }
      }
    }
  });
}
