"""Sizing a model before its subgraphs and functions are inlined at each of their calls."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

from nnkiln import limits
from nnkiln.ir.op import require

Body = TypeVar("Body")


def check_calls(
    main: Body, count: Callable[[Body], int], callees: Callable[[Body], Iterable[Body]]
) -> None:
    """A few bodies that each call the next twice could otherwise take for ever.

    `count` gives a body's own nodes, and `callees` a body for each time that one is inlined in it.
    """
    # By identity, so each body is held as well: its nodes once inlined, and the levels below it.
    measured: dict[int, tuple[Body, int, int]] = {}
    inlined = "once inlined, the model has at least {} nodes"

    def measure(body: Body, callers: tuple[int, ...]) -> tuple[Body, int, int]:
        require(id(body) not in callers, "the model is recursive: its calls form a cycle")
        depth = len(callers) + (measured[id(body)][2] if id(body) in measured else 0)
        limits.NESTING.check(depth, "subgraphs or functions are nested at least {} deep")
        if id(body) not in measured:
            nodes, levels = count(body), 0
            limits.NODES.check(nodes, "a graph has {} nodes")
            called = list(callees(body))
            limits.NODES.check(nodes + sum(map(count, called)), inlined)
            for callee in called:
                _, more, below = measure(callee, (*callers, id(body)))
                nodes, levels = nodes + more, max(levels, below + 1)
                limits.NODES.check(nodes, inlined)
            measured[id(body)] = (body, nodes, levels)
        return measured[id(body)]

    measure(main, ())
