"""Groups the nodes of a graph so that each group runs as one kernel with one result."""

from __future__ import annotations

import heapq
from collections.abc import Collection

from nnkiln.ir import ops
from nnkiln.ir.graph import Graph, Group, Node, Value

# Bounds one kernel's code, so that compile time stays linear in the size of the graph.
MAX_FUSED_NODES = 64
# The operators whose kernels take elementwise nodes into their store.
ANCHORS = (
    ops.Product,
    ops.BlockProduct,
    ops.Reduce,
    ops.WinogradOutput,
    ops.Gather,
    ops.Blend,
    ops.Iota,
)


def fuse(graph: Graph, *, narrow: bool = False) -> list[Group]:
    """The graph's groups, in an order in which they can run.

    With `narrow`, an epilogue stops short of storing wider elements than it has to.
    """
    return _Fuser(graph, narrow).groups()


class _Fuser:
    def __init__(self, graph: Graph, narrow: bool) -> None:
        self.graph = graph
        self.narrow = narrow
        self.results = set(graph.outputs)
        self.position = {node: index for index, node in enumerate(graph.nodes)}
        self.taken: set[Node] = set()

    def groups(self) -> list[Group]:
        backwards = self.graph.nodes[::-1]
        anchors = [node for node in backwards if isinstance(node.op, ANCHORS)]
        epilogues = {anchor: self._epilogue(anchor) for anchor in anchors}
        # A group claims its producers from its last node, before any of them can start a group.
        endings = {(anchor, *after)[-1]: anchor for anchor, after in epilogues.items()}
        groups = []
        for node in backwards:
            if (anchor := endings.get(node)) is not None:
                after = self._with_producers(epilogues[anchor], anchor.output)
                groups.append(Group(anchor, tuple(self._prologue(anchor)), tuple(after)))
            elif node in epilogues:
                continue
            elif not isinstance(node.op, ops.Elementwise):
                groups.append(Group(node))
            elif node not in self.taken:
                groups.append(Group(None, after=tuple(self._with_producers([node], node.output))))
        return sorted(groups, key=lambda group: self.position[group.last])

    def _can_join(self, node: Node, like: Value) -> bool:
        free = isinstance(node.op, ops.Elementwise) and node not in self.taken
        return free and node.output.shape == like.shape

    def _prologue(self, anchor: Node) -> list[Node]:
        """Only where the anchor reads each element once, so that none is computed twice."""
        picks_elements = isinstance(anchor.op, ops.Gather) and anchor.inputs[0].rank == 1
        if not picks_elements and not isinstance(anchor.op, ops.Reduce):
            return []
        *stored, made = anchor.inputs
        return self._with_producers([anchor], made, stored)[:-1]

    def _epilogue(self, anchor: Node) -> list[Node]:
        """The longest run of readers of which only the last one's result is needed elsewhere."""
        members: list[Node] = []
        closed = 0
        pending: list[int] = []
        seen: set[Node] = set()
        node = anchor
        while node.output not in self.results and not isinstance(node.op, ops.Copy):
            for reader in self.graph.consumers[node.output]:
                if reader not in seen:
                    seen.add(reader)
                    heapq.heappush(pending, self.position[reader])
            if not pending or len(members) == MAX_FUSED_NODES:
                break
            node = self.graph.nodes[heapq.heappop(pending)]
            if not self._can_join(node, anchor.output):
                break
            members.append(node)
            stored = (anchor, *members)[closed].output
            widens = self.narrow and node.output.dtype.itemsize > stored.dtype.itemsize
            closed = closed if pending or widens else len(members)
        self.taken.update(members[:closed])
        return members[:closed]

    def _with_producers(
        self, nodes: list[Node], like: Value, stored: Collection[Value] = ()
    ) -> list[Node]:
        """`nodes`, and the elementwise nodes that serve them alone and need not be `stored`."""
        members = set(nodes)
        pending = [-self.position[v.node] for node in nodes for v in node.inputs if v.node]
        heapq.heapify(pending)
        while pending and len(members) < MAX_FUSED_NODES:
            node = self.graph.nodes[-heapq.heappop(pending)]
            if node in members or not self._can_join(node, like) or isinstance(node.op, ops.Copy):
                continue
            readers = self.graph.consumers[node.output]
            is_needed = node.output in self.results or node.output in stored
            if is_needed or not all(reader in members for reader in readers):
                continue
            members.add(node)
            self.taken.add(node)
            for value in node.inputs:
                if value.node is not None:
                    heapq.heappush(pending, -self.position[value.node])
        return sorted(members, key=self.position.__getitem__)
