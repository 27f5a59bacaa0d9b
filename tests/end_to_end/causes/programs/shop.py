"""A shop with three slow endpoints. Two of them share `query`."""

import functools
import socket
import time

import psycopg2


@functools.cache
def database():
    return psycopg2.connect(host="127.0.0.1", user="nobody", dbname="postgres")


def query(sql):
    database().cursor().execute(sql)


def fraud_check():
    time.sleep(0.05)


def pay():
    query("UPDATE stock SET count = count - 1")
    fraud_check()


def search():
    query("SELECT count(*) FROM products WHERE name LIKE '%lamp%'")


def fetch_rates():
    with socket.create_connection(("192.0.2.7", 443)) as bank:
        bank.sendall(b"rates")
        bank.recv(1)


ENDPOINTS = {"/pay": pay, "/search": search, "/rates": fetch_rates, "/health": lambda: None}


def app(request, respond):
    with database():
        ENDPOINTS[request["PATH_INFO"]]()
    respond("200 OK", [("Content-Length", "0")])
    return []
