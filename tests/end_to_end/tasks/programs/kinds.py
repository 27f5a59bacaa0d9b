"""Tasks that await in every way, and measure how long."""

import asyncio
import functools
import os
import sys
import threading
import time

ROUNDS, PAUSE = 25, 0.06


async def measure(wait, *arguments):
    start = time.monotonic()
    for _ in range(ROUNDS):
        await wait(*arguments)  # measures
    # One write, as two threads print.
    os.write(1, f"{wait.__name__}_us={int(1e6 * (time.monotonic() - start))}\n".encode())


def later(action, *arguments):
    asyncio.get_running_loop().call_later(PAUSE, action, *arguments)


async def nap():
    await asyncio.sleep(PAUSE)  # naps


async def nap_in_thread():
    await asyncio.sleep(PAUSE)  # naps in a thread


async def hold_ledger(ledger):
    while True:
        async with ledger:
            await asyncio.sleep(PAUSE)


async def take_ledger(ledger):
    async with ledger:
        pass


async def take_permit(permits):
    later(permits.release)
    await permits.acquire()


async def take_job(jobs):
    later(jobs.put_nowait, 1)
    await jobs.get()


async def await_future():
    future = asyncio.get_running_loop().create_future()
    later(future.set_result, 1)
    await future


async def join_task():
    await asyncio.create_task(asyncio.sleep(PAUSE))


async def rows():
    await asyncio.sleep(PAUSE)
    yield 1


async def iterate():
    async for _ in rows():
        pass


async def answer(reader, writer):
    while await reader.read(1):
        await asyncio.sleep(PAUSE)
        writer.write(b"!")


async def ask_peer(reader, writer):
    writer.write(b"?")
    await asyncio.wait_for(reader.readexactly(1), 10)


async def waits():
    server = await asyncio.start_server(answer, "127.0.0.1", 0)
    port = server.sockets[0].getsockname()[1]
    os.write(1, f"port={port}\n".encode())
    streams, ledger = await asyncio.open_connection("127.0.0.1", port), asyncio.Lock()
    holder = asyncio.create_task(hold_ledger(ledger))
    thread = threading.Thread(target=asyncio.run, args=[measure(nap_in_thread)])
    thread.start()
    await asyncio.gather(
        *map(measure, [nap, await_future, join_task, iterate]),
        measure(take_ledger, ledger),
        measure(take_permit, asyncio.Semaphore(0)),
        measure(take_job, asyncio.Queue()),
        measure(ask_peer, *streams),
    )
    holder.cancel()
    streams[1].close()
    thread.join()


async def hog():
    time.sleep(PAUSE)
    await asyncio.sleep(0)


async def take_turn():
    await asyncio.sleep(0)


async def crowded():
    await asyncio.gather(measure(hog), measure(take_turn))


def decorated(function):
    @functools.wraps(function)
    async def wrapper(*arguments):
        await function(*arguments)

    return wrapper


class Connection(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, _):
        self.answered.set_result(None)

    @decorated
    async def receive(self):
        """The lambda puts `self` in a cell."""
        self.answered = asyncio.get_running_loop().create_future()
        asyncio.get_running_loop().call_soon(lambda: self.transport.write(b"?"))
        await self.answered


async def wrapped():
    server = await asyncio.start_server(answer, "127.0.0.1", 0)
    address = server.sockets[0].getsockname()
    transport, connection = await asyncio.get_running_loop().create_connection(Connection, *address)
    await measure(connection.receive)
    transport.close()


async def many():
    """So many that some lie across the end of a page. Each has a function of its own."""
    functions = {}
    for nth in range(300):
        exec(f"async def one_{nth}(): await asyncio.sleep(ROUNDS * PAUSE)", globals(), functions)
    await asyncio.gather(*(it() for it in functions.values()))


async def forks():
    """The child has the napping task in its memory, but no loop that runs it."""
    napping = asyncio.create_task(measure(nap))
    await asyncio.sleep(PAUSE / 2)
    if os.fork() == 0:
        time.sleep(ROUNDS * PAUSE)
        os._exit(0)
    await napping


asyncio.run(globals()[sys.argv[1]]())
