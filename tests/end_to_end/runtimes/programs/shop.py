"""Usage: shop.py SCENARIO SECONDS

The seconds are of CPU time, but for `gil` and `forks`.
"""

import os
import sys
import threading
import time
import zlib
from typing import Iterator


def add_up() -> int:
    return sum([price * price for price in range(20_000)])  # adds


def pack() -> None:
    zlib.compress(bytes(range(256)) * 1000, 9)


class Größe:
    def __init__(self, number: int) -> None:
        for _ in range(2000):
            number += 1


def sort() -> None:
    sorted(range(20), key=lambda number: id(Größe(number)))


def nap() -> None:
    time.sleep(0.002)  # naps


def mixed(until: float) -> None:
    while clock() < until:
        add_up()
        pack()
        sort()
        nap()


def hog(until: float) -> None:
    while clock() < until:
        add_up()


def serve(until: float) -> None:
    late = 0.0
    while (before := time.monotonic()) < until:
        time.sleep(0.001)
        late += time.monotonic() - before - 0.001
    print(f"late={int(late * 1e6)}")


def gil(until: float) -> None:
    # It outlasts the server, or the last wait would be for a thread that has left hog().
    threading.Thread(target=hog, args=[until + 60], daemon=True).start()
    serve(until)


def dive(depth: int, until: float) -> None:
    dive(depth - 1, until) if depth else hog(until)


def deep(until: float) -> None:
    sys.setrecursionlimit(5000)
    dive(3000, until)


def generated(until: float) -> None:
    """Each function takes the memory of the one before, and calls the one that its name tells."""
    number = 0
    while clock() < until:
        callee = ["add_up", "pack"][number % 2]
        scope = {"add_up": add_up, "pack": pack}
        exec(f"def via_{callee}_{number}(): {callee}()\nvia_{callee}_{number}()", scope)
        scope.clear()
        number += 1


def forks(until: float) -> None:
    while clock() < until:
        if os.fork() == 0:
            add_up()
            os._exit(0)
        os.wait()


def catches(until: float) -> Iterator[None]:
    try:
        yield
    except KeyError:
        sorted([until], key=hog)
    yield


def delegates(until: float) -> Iterator[None]:
    yield from catches(until)


def thrown(until: float) -> None:
    next(generator := delegates(until))
    generator.throw(KeyError)


def stuck(_: float) -> None:
    print("ready", flush=True)
    sys.stdin.readline()


clock = time.monotonic if sys.argv[1] in ("gil", "forks") else time.process_time
globals()[sys.argv[1]](clock() + float(sys.argv[2]))
