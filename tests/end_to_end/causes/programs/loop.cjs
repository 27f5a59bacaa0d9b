// An event loop that is blocked twice, and is then kept busy without being blocked.
const { execSync } = require("node:child_process");
const { setImmediate, setTimeout } = require("node:timers/promises");

function parseAtOnce() {
  for (const end = Date.now() + 500; Date.now() < end; );
}

function makeThumbnail() {
  execSync("sleep 0.2");
}

async function parseInPieces() {
  for (let piece = 0; piece < 100; piece++) {
    for (const end = Date.now() + 5; Date.now() < end; );
    await setImmediate();
  }
}

(async () => {
  for (const step of [parseAtOnce, makeThumbnail, parseInPieces]) {
    await setTimeout(100);
    await step();
  }
})();
