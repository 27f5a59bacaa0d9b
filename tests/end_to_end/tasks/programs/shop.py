"""A service whose requests queue at a lock, or call a backend whose port is their query."""

import asyncio
import sys
import time

import aiohttp
from aiohttp import web

waited = {"ledger": 0.0, "rates": 0.0}


async def audit():
    await asyncio.sleep(0.04)


async def take_ledger(request):
    start = time.monotonic()
    async with request.app["ledger"]:
        waited["ledger"] += time.monotonic() - start
        await audit()
    return web.Response()


async def fetch_rates(request):
    start = time.monotonic()
    url = f"http://127.0.0.1:{request.query_string}/query"
    async with request.app["client"].get(url) as answer:
        await answer.read()
    waited["rates"] += time.monotonic() - start
    return web.Response()


async def slow_query(_):
    await asyncio.sleep(0.1)
    return web.Response()


async def totals(_):
    text = " ".join(str(int(1e6 * it)) for it in waited.values())
    waited.update(ledger=0.0, rates=0.0)
    return web.Response(text=text)


async def main():
    app, jobs = web.Application(), asyncio.Queue()
    workers = [asyncio.create_task(jobs.get()) for _ in range(100)]
    app.update(ledger=asyncio.Lock(), client=aiohttp.ClientSession())
    paths = {"/pay": take_ledger, "/rates": fetch_rates, "/query": slow_query, "/totals": totals}
    app.add_routes(web.get(*it) for it in paths.items())
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    print(f"port={runner.addresses[0][1]}", flush=True)
    await asyncio.gather(*workers)


if "uvloop" in sys.argv:
    import uvloop

    uvloop.install()
asyncio.run(main())
