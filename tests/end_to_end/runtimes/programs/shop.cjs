// Usage: shop.cjs MILLISECONDS [worker]

function addUp(text) {
  const unit = 1;
  return JSON.parse(text).length * unit; // parses
}

function checkOut(text) {
  let sum = 0;
  for (let round = 0; round < 100; round++) {
    sum += addUp(text); // calls addUp
  }
  return sum;
}

function nap() {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1);
}

function serve(rounds) {
  const text = JSON.stringify(new Array(300).fill(1));
  for (let round = 0; round < rounds; round++) checkOut(text);
  nap();
}

const { Worker, isMainThread } = require("node:worker_threads");
if (isMainThread && process.argv[3] === "worker") {
  new Worker(__filename, { argv: [process.argv[2]] });
} else {
  serve(300);
  require("node:fs").writeSync(1, "ready\n");
  for (const until = Date.now() + Number(process.argv[2]); Date.now() < until; ) serve(20);
}
