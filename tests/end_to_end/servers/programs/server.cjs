// A request's query is the port of a slow backend. With an argument, there is no server.
const { execSync } = require("node:child_process");
const http = require("node:http");

function makeThumbnail() {
  execSync("sleep 0.1");
}

const server = http.createServer((request, response) => {
  const [path, port] = request.url.split("?");
  if (path === "/rates") {
    http.get({ host: "127.0.0.1", port, agent: false }, (answer) => answer.pipe(response));
    return;
  }
  if (path === "/thumbnail") makeThumbnail();
  response.end();
});
if (process.argv[2]) for (let i = 0; i < 4; i++) makeThumbnail();
else server.listen(0, "127.0.0.1", () => console.log(`port=${server.address().port}`));
