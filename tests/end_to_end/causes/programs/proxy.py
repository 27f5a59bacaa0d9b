"""Two clients and two upstreams of one nginx worker, each a process."""

import multiprocessing
import socket
import subprocess
import time

SETTINGS = """daemon off; master_process off; pid pid; events {}
http {
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {
        listen 127.0.0.1:80;
        location /slow { proxy_pass http://127.0.0.1:81; }
        location /quick { proxy_pass http://127.0.0.1:82; }
    }
}"""


def build_report():
    time.sleep(0.08)


def look_up():
    time.sleep(0.004)


def serve(listener, handler):
    while True:
        with listener.accept()[0] as client:
            client.recv(4096)
            handler()
            client.sendall(b"HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n")


def get(path):
    with socket.create_connection(("127.0.0.1", 80)) as proxy:
        proxy.sendall(f"GET {path} HTTP/1.0\r\n\r\n".encode())
        assert b" 200 " in proxy.recv(4096)


def ask_slow():
    for _ in range(30):
        get("/slow")


def ask_quick():
    for _ in range(500):
        get("/quick")


def start(target, *arguments):
    process = multiprocessing.Process(target=target, args=arguments, daemon=True)
    process.start()
    return process


for port, handler in (81, build_report), (82, look_up):
    start(serve, socket.create_server(("127.0.0.1", port)), handler)
with open("nginx.conf", "w") as file:
    file.write(SETTINGS)
nginx = subprocess.Popen(["/usr/sbin/nginx", "-e", "stderr", "-p", ".", "-c", "nginx.conf"])
while socket.socket().connect_ex(("127.0.0.1", 80)):
    time.sleep(0.05)
for client in [start(ask_slow), start(ask_quick)]:
    client.join()
nginx.terminate()
