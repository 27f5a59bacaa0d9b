// Usage: shop.cjs MILLISECONDS

function addUp(prices) {
  let sum = 0;
  for (let at = 0; at < prices.length; at++) sum = (sum * 31 + prices[at]) | 0;
  return sum;
}

function checkOut(prices) {
  return addUp(prices) + 1;
}

function nap() {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1);
}

function serve(until) {
  const prices = new Array(500_000).fill(1);
  while (Date.now() < until) {
    checkOut(prices);
    nap();
  }
}

console.log(`ready ${process.title}`);
serve(Date.now() + Number(process.argv[2]));
