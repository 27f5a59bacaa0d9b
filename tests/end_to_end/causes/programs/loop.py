"""An event loop that is blocked by computing, by a child, and by two sleeps with only a poll between.
The worker that it forks has its frames, and blocks nothing."""

import asyncio
import concurrent.futures
import subprocess
import time


def render():
    end = time.monotonic() + 0.5
    while time.monotonic() < end:
        pass


def run_tool():
    subprocess.run(["sleep", "0.25"], capture_output=True, check=True)


def nap():
    time.sleep(0.1)


async def main(pool):
    await asyncio.get_running_loop().run_in_executor(pool, time.sleep, 0.15)
    for blocker in render, run_tool, nap:
        await asyncio.sleep(0.2)
        blocker()
    await asyncio.sleep(0)
    nap()


# Making a pool imports much, which would block the loop too. Its worker is forked by its first job.
with concurrent.futures.ProcessPoolExecutor(1) as workers:
    asyncio.run(main(workers))
