"""Threads that wait for a pool or a lock, beside others that have nothing to do."""

import concurrent.futures
import queue
import sys
import threading
import time

connections = queue.Queue()
ledger, journal = threading.Lock(), threading.RLock()


def borrow_connection():
    return connections.get()


def place_order():
    connection = borrow_connection()
    time.sleep(0.02)
    connections.put(connection)


def post_entry():
    with ledger:
        time.sleep(0.02)


def append_line():
    with journal:
        time.sleep(0.02)


def repeat(job):
    for _ in range(6):
        job()
        time.sleep(0.002)


def await_job(jobs):
    while jobs.get():
        pass


def flush_metrics():
    while True:
        time.sleep(0.05)


def main(*names):
    connections.put("the only one")
    jobs = queue.Queue()
    for _ in range(4):
        threading.Thread(target=await_job, args=(jobs,), daemon=True).start()
    threading.Thread(target=flush_metrics, daemon=True).start()
    with concurrent.futures.ThreadPoolExecutor(2) as executor:
        executor.submit(len, "").result()
        threads = [threading.Thread(target=repeat, args=(globals()[it],)) for it in names * 4]
        for thread in threads:
            thread.start()
        for thread in threads:
            jobs.put("a job")
            thread.join()


main(*sys.argv[1:])
