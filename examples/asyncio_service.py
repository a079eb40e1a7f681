"""A digit-reading service on asyncio, and some clients for it.

    python examples/asyncio_service.py

A client sends a line of 64 comma-separated pixels, and gets back a line with the digit. The
event loop only moves text: `await model.submit(...)` leaves the network to native workers.
"""

import asyncio
from functools import partial
from pathlib import Path

import numpy as np

import nnkiln

DIGITS = Path(__file__).parent / "digits"
MAX_IN_FLIGHT = 64


async def answer(model, pool, line):
    try:
        pixels = np.array(line.split(b","), np.float32).reshape(1, 1, 8, 8)
        outputs = await model.submit({"pixels": pixels}, pool=pool)
    except ValueError:
        return "error: send 64 numbers"
    except nnkiln.Busy:  # shed load instead of queueing without bound
        return "error: busy"
    return str(outputs["probabilities"].argmax())


async def serve(model, pool, reader, writer):
    async for line in reader:
        writer.write(f"{await answer(model, pool, line)}\n".encode())
        await writer.drain()
    writer.close()


async def ask(address, text):
    reader, writer = await asyncio.open_connection(*address)
    writer.write(f"{text}\n".encode())
    writer.write_eof()
    reply = await reader.read()
    writer.close()
    return reply.decode().strip()


async def main():
    model = nnkiln.Runtime(workers=2).create(DIGITS / "digits.onnx")
    await model.load_start()
    handler = partial(serve, model, nnkiln.CompletionPool(MAX_IN_FLIGHT))
    async with await asyncio.start_server(handler, "127.0.0.1", 0) as server:
        address = server.sockets[0].getsockname()
        seven = ",".join((DIGITS / "seven.csv").read_text().splitlines())
        print(await asyncio.gather(*(ask(address, text) for text in [seven] * 4 + ["1,2,3"])))
    await model.unload_start()


if __name__ == "__main__":
    asyncio.run(main())
