// Usage: compile.cjs check|emit. For each line of its input, gives the HTML report's scripts to TypeScript's compiler.

const { readdirSync, readFileSync } = require("node:fs");
const { join } = require("node:path");
const { createInterface } = require("node:readline");
const typescript = require(join(process.cwd(), "node_modules/typescript"));

const folder = join(__dirname, "../../../profiler/crates/report/web");
const files = readdirSync(folder, { recursive: true }).filter((name) => name.endsWith(".js"));

function check() {
  const options = { checkJs: true, allowJs: true, noEmit: true, skipLibCheck: true, target: "es2022", types: [] };
  const program = typescript.createProgram(
    files.map((name) => join(folder, name)),
    typescript.convertCompilerOptionsFromJson(options).options,
  );
  typescript.getPreEmitDiagnostics(program);
}

function emit() {
  for (const name of files) {
    typescript.transpileModule(readFileSync(join(folder, name), "utf8"), { compilerOptions: { target: "es5" } });
  }
}

function round() {
  ({ check, emit })[process.argv[2]]();
}

let number = 0;
createInterface({ input: process.stdin }).on("line", () => {
  const start = process.hrtime.bigint();
  round();
  console.log(`round ${++number} ${process.hrtime.bigint() - start}`);
});
