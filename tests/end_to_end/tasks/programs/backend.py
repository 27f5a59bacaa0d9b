"""A backend with a thread for each connection."""

import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def slow_query():
    time.sleep(0.1)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        slow_query()
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")


server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
print(f"port={server.server_port}", flush=True)
server.serve_forever()
