// A folder in which to run the hotwait that $HOTWAIT names, with a capture of `idle shop 2` in it.

import { execFileSync } from "node:child_process";
import { copyFileSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after } from "node:test";

export const folder = mkdtempSync(join(tmpdir(), "hotwait-"));
after(() => rmSync(folder, { recursive: true }));
copyFileSync(
  new URL("../../profiler/tests/captures/v1.hotwait", import.meta.url),
  join(folder, "profile.hotwait"),
);

export function report(...flags) {
  if (!process.env.HOTWAIT) throw new Error("HOTWAIT is not set: run `cargo xtask test`");
  const options = { cwd: folder, encoding: "utf8", stdio: "pipe" };
  return execFileSync(process.env.HOTWAIT, ["report", ...flags], options);
}

export function saved(text) {
  writeFileSync(join(folder, "saved.folded"), text);
  return "saved.folded";
}
