"""Greenlets that start at different depths of the one stack that they share."""

import greenlet


def work():
    for _ in range(100_000):
        pass


def take_turns():
    while True:
        work()
        main.switch()


def start(depth):
    if depth:
        return max(map(start, [depth - 1]))
    started = greenlet.greenlet(take_turns)
    started.switch()
    return started


main = greenlet.getcurrent()
everyone = [start(depth) for depth in (0, 3, 8)]
for _ in range(150):
    for one in everyone:
        one.switch()
