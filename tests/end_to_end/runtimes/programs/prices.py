"""A backend that answers as slowly as it is asked to, and a client that asks again at once."""

import socket
import sys
import time


def serve():
    listener = socket.create_server(("127.0.0.1", 0))
    print("port", listener.getsockname()[1], flush=True)
    while True:
        with listener.accept()[0] as client:
            while milliseconds := client.recv(1):
                time.sleep(milliseconds[0] / 1000)
                client.send(b"!")


def fetch_price(backend, milliseconds):
    backend.send(bytes([milliseconds]))
    backend.recv(1)


def shop(port, milliseconds, requests):
    with socket.create_connection(("127.0.0.1", port), timeout=30) as backend:
        for _ in range(requests):
            fetch_price(backend, milliseconds)


shop(*map(int, sys.argv[1:])) if sys.argv[1:] else serve()
