// A directory in which to run the hotwait that $HOTWAIT names, with the stored captures in it.

import { execFileSync } from "node:child_process";
import { cpSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after } from "node:test";

export const directory = mkdtempSync(join(tmpdir(), "hotwait-"));
after(() => rmSync(directory, { recursive: true }));
cpSync(new URL("../../profiler/tests/captures", import.meta.url), directory, { recursive: true });
cpSync(join(directory, "v1.hotwait"), join(directory, "profile.hotwait"));

export function hotwait(...words) {
  if (!process.env.HOTWAIT) throw new Error("HOTWAIT is not set: run `cargo xtask test`");
  // An overview has as many rows as fit.
  const env = { ...process.env, COLUMNS: "2000", LINES: "200" };
  const options = { cwd: directory, encoding: "utf8", stdio: "pipe", env, maxBuffer: 1 << 30 };
  return execFileSync(process.env.HOTWAIT, words, options);
}

export function report(...flags) {
  return hotwait("report", ...flags);
}

export function saved(text, name = "saved.folded") {
  writeFileSync(join(directory, name), text);
  return name;
}

/** Numbers from 0 to 1, the same in each run unless $SEED says otherwise. */
export function seeded(seed = Number(process.env.SEED ?? 7)) {
  let state = seed;
  const next = () => {
    state = (state * 48271) % 2147483647;
    return state / 2147483647;
  };
  next();
  next.pick = (items) => items[Math.floor(next() * items.length)];
  return next;
}
