"""After a line of input, asks the server on nginx.sock for its page as many times as the argument says."""

import socket
import sys


def visit():
    with socket.socket(socket.AF_UNIX) as server:
        server.connect("nginx.sock")
        server.sendall(b"GET / HTTP/1.0\r\n\r\n")
        answer = server.makefile("rb").read()
    assert answer.startswith(b"HTTP/1.1 200 "), answer


visit()
print("ready", flush=True)
input()
for _ in range(int(sys.argv[1])):
    visit()
