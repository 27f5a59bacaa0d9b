"""The shop's customers, and the bank that it asks for rates."""

import http.client
import os
import random
import socketserver
import threading
import time

# Each one's path, and its mean pause in seconds.
CUSTOMERS = 5 * [("/pay", 0.02)] + 2 * [("/search", 0.05)] + [("/rates", 0.1), ("/health", 0.01)]


class Bank(socketserver.BaseRequestHandler):
    def handle(self):
        self.request.recv(5)
        time.sleep(0.1)
        self.request.sendall(b"1")


def visit(path, pause):
    shop = http.client.HTTPConnection("127.0.0.1")
    while True:
        shop.request("GET", path)
        shop.getresponse().read()
        time.sleep(random.uniform(0, 2 * pause))


while not os.path.exists("open"):
    time.sleep(0.05)
for customer in CUSTOMERS:
    threading.Thread(target=visit, args=customer).start()
socketserver.ThreadingTCPServer(("192.0.2.7", 443), Bank).serve_forever()
