"""An event loop in the style of a packet processor: receive, submit, and handle completions.

    python examples/packet_loop.py

Each packet holds an 8x8 picture as float32, in fragments that split it anywhere. The fragments go
to the model as they are. Urgent packets have their results handled first, and a completion pool
tells the loop when to stop receiving.
"""

from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np

import nnkiln

DIGITS = Path(__file__).parent / "digits"
PACKETS = 1000
BATCH = 16


def receive():
    """Stands in for a network card. Gives whether each packet is urgent, and its fragments."""
    random = np.random.default_rng(0)
    payload = memoryview(np.loadtxt(DIGITS / "seven.csv", np.float32, delimiter=",").tobytes())
    for number in range(PACKETS):
        cut = random.integers(len(payload))
        yield number % 10 == 0, [payload[:cut], payload[cut:]]


def main():
    model = nnkiln.Runtime(workers=2).create(DIGITS / "digits.onnx", name="classifier")
    model.load()
    scheduler, pool = nnkiln.Scheduler(), nnkiln.CompletionPool(2 * BATCH)
    urgent, bulk = scheduler.queue(priority=7), scheduler.queue(priority=1, sync="ordered")

    requests = (
        nnkiln.Request(
            {"pixels": nnkiln.Segments(fragments)},
            queue=urgent if is_urgent else bulk,
            pool=pool,
            user="urgent" if is_urgent else "bulk",
        )
        for is_urgent, fragments in receive()
    )
    backlog, verdicts = [], Counter()
    while verdicts.total() < PACKETS:
        backlog += islice(requests, BATCH - len(backlog))
        accepted = model.submit_many(backlog)
        del backlog[: len(accepted)]
        # With nothing new in flight, sleep until a completion arrives.
        job = scheduler.schedule(timeout=0 if accepted else None)
        while job is not None:
            verdicts[job.user, int(job.result()["probabilities"].argmax())] += 1
            job = scheduler.schedule(timeout=0)

    for (kind, digit), count in sorted(verdicts.items()):
        print(f"{count} {kind} packets show a {digit}")
    model.unload()
    model.destroy()


if __name__ == "__main__":
    main()
