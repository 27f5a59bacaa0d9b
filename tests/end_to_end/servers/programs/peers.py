"""Asks a slow thread of its own over each kind of socket, and prints each function's peer."""

import os
import select
import socket
import threading
import time


def answer(server):
    if server.type == socket.SOCK_STREAM:
        server = server.accept()[0]
    while True:
        _, client = server.recvfrom(1)
        time.sleep(0.03)
        server.sendto(b"!", client) if client else server.send(b"!")


def pair(name, family, kind, address):
    server = socket.socket(family, kind)
    server.bind(address)
    if kind == socket.SOCK_STREAM:
        server.listen()
    threading.Thread(target=answer, args=(server,), daemon=True).start()
    address = server.getsockname()
    if family == socket.AF_UNIX:
        print(name, os.fsdecode(address).replace("\0", "@"))
    else:
        print(name, ("[%s]:%d" if family == socket.AF_INET6 else "%s:%d") % address[:2])
    return socket.socket(family, kind), address


def over_tcp(client):
    client.recv(1)


def over_ipv6(client):
    client.recv(1)


def over_udp(client):
    client.recv(1)


def over_unconnected_udp(client):
    client.recv(1)


def over_a_path(client):
    client.recv(1)


def over_an_abstract_name(client):
    client.recv(1)


def in_poll(client):
    poller = select.poll()
    poller.register(client, select.POLLIN)
    poller.poll()
    client.recv(1)


def in_select(client):
    select.select([client], [], [])
    client.recv(1)


def in_epoll(client):
    with select.epoll() as poller:
        poller.register(client, select.EPOLLIN)
        poller.poll()
    client.recv(1)


def ask(receive, family, kind, address):
    client, address = pair(receive.__name__, family, kind, address)
    if receive is not over_unconnected_udp:
        client.connect(address)
    for _ in range(3):
        client.sendto(b"?", address) if receive is over_unconnected_udp else client.send(b"?")
        receive(client)
    kept.append(client)


kept = []
for receive in over_tcp, in_poll, in_select, in_epoll:
    ask(receive, socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0))
for receive in over_udp, over_unconnected_udp:
    ask(receive, socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0))
ask(over_ipv6, socket.AF_INET6, socket.SOCK_STREAM, ("::1", 0))
ask(over_a_path, socket.AF_UNIX, socket.SOCK_STREAM, os.path.abspath("peer.sock"))
ask(over_an_abstract_name, socket.AF_UNIX, socket.SOCK_STREAM, f"\0{os.getcwd()}")
