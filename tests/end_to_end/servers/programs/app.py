"""A WSGI application. The query is the port of a slow backend."""

import subprocess
import time
import urllib.request


def fetch_rates(port):
    urllib.request.urlopen(f"http://127.0.0.1:{port}/", timeout=30).read()


def make_thumbnail(_):
    subprocess.run(["sleep", "0.1"])


def check_fraud(_):
    time.sleep(0.1)


def app(environ, start_response):
    routes = {"/rates": fetch_rates, "/thumbnail": make_thumbnail, "/fraud": check_fraud}
    routes.get(environ["PATH_INFO"], len)(environ["QUERY_STRING"])
    start_response("200 OK", [("Content-Length", "0")])
    return []
