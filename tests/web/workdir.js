// A directory in which to run the hotwait that $HOTWAIT names, with captures of `idle shop 2`,
// `measured heap 50`, `idle storm 1500` and `holders convoy 4` in it.

import { execFileSync } from "node:child_process";
import { copyFileSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after } from "node:test";

export const directory = mkdtempSync(join(tmpdir(), "hotwait-"));
after(() => rmSync(directory, { recursive: true }));
const kept = (name) => new URL(`../../profiler/tests/captures/${name}.hotwait`, import.meta.url);
copyFileSync(kept("v1"), join(directory, "profile.hotwait"));
copyFileSync(kept("v1-measured"), join(directory, "measured.hotwait"));
copyFileSync(kept("v1-sites"), join(directory, "sites.hotwait"));
copyFileSync(kept("v1-causes"), join(directory, "causes.hotwait"));

export function report(...flags) {
  if (!process.env.HOTWAIT) throw new Error("HOTWAIT is not set: run `cargo xtask test`");
  const options = { cwd: directory, encoding: "utf8", stdio: "pipe" };
  return execFileSync(process.env.HOTWAIT, ["report", ...flags], options);
}

export function saved(text) {
  writeFileSync(join(directory, "saved.folded"), text);
  return "saved.folded";
}
