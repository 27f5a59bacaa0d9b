// Usage: node --expose-gc churn.cjs MILLISECONDS
//
// Makes, compiles, deoptimizes and drops functions that differ only in their names. Those that `left`
// runs are all called LEFT, and those that `right` runs RITE.

function make(name) {
  return new Function(`
    function mix${name}(value) { return (value * value) % 1000003; }
    function add${name}(sum) { for (let at = 0; at < 100; at++) sum = mix${name}(sum + at); return sum; }
    return function run${name}() {
      let sum = 0;
      for (let round = 0; round < 4000; round++) sum = add${name}(round === 3000 ? "1" : sum % 100);
    };`)();
}

function left(task) {
  task();
}

function right(task) {
  task();
}

console.log("ready");
for (let number = 1e6, until = Date.now() + Number(process.argv[2]); Date.now() < until; number++) {
  left(make(`LEFT${number}`));
  gc();
  right(make(`RITE${number}`));
  gc();
}
