"""`delay.py PORT` relays a free loopback port, which it prints, to PORT, 10 ms late each way."""

import asyncio
import sys

import uvloop

SECONDS = 0.01
IN_FLIGHT = 256  # Reads, which bounds the window as TCP would.


async def relay(reader, writer):
    loop, late = asyncio.get_running_loop(), asyncio.Queue(IN_FLIGHT)

    async def receive():
        while data := await reader.read(1 << 18):
            await late.put((loop.time() + SECONDS, data))
        await late.put((0, b""))

    async def deliver():
        while (item := await late.get())[1]:
            await asyncio.sleep(item[0] - loop.time())
            writer.write(item[1])
            await writer.drain()

    jobs = [asyncio.create_task(receive()), asyncio.create_task(deliver())]
    await asyncio.wait(jobs, return_when=asyncio.FIRST_EXCEPTION)
    for job in jobs:
        job.cancel()
    await asyncio.gather(*jobs, return_exceptions=True)
    writer.close()


async def main(port):
    async def link(reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(relay(reader, far_writer), relay(far_reader, writer))

    server = await asyncio.start_server(link, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(main(int(sys.argv[1])))
