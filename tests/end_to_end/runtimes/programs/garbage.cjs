// Usage: node --expose-gc garbage.cjs
//
// Works, and now and then collects a large heap. Prints the times that those pauses took.

function work(ms) {
  for (const until = Date.now() + ms; Date.now() < until; );
}

globalThis.kept = Array.from({ length: 2e6 }, (_, at) => ({ at }));
gc();
console.log("ready");
process.stdin.once("data", () => {
  const pauses = [0, 1, 2, 3].map(() => {
    work(100);
    const start = process.hrtime.bigint();
    gc();
    return Number((process.hrtime.bigint() - start) / 1000n);
  });
  console.log(`total_us=${pauses.reduce((a, b) => a + b)}\nlongest_us=${Math.max(...pauses)}`);
  work(100);
  process.exit();
});
