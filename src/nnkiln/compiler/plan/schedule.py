"""Turns a graph into steps, and decides where each tensor lies.

An index map is a view and takes no step. Where a tensor is wanted inside a larger one (padded,
concatenated, or the caller's output), its producer is told to write it there, and it is copied
only if that could not be arranged.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from nnkiln import dims
from nnkiln.compiler.emit.assembly import Assembly
from nnkiln.compiler.plan.sliding import StreamWriter
from nnkiln.compiler.plan.steps import Branch, Check, ReadDim, Repeat, Reserve, SetDims, Step
from nnkiln.compiler.plan.storage import Buffer, View, bytes_of
from nnkiln.compiler.plan.streams import choose_streams
from nnkiln.compiler.plan.tiles import TileLoop
from nnkiln.dims import Dim, Shape, Size
from nnkiln.ir import ops
from nnkiln.ir.graph import Graph, Group, Node, Value
from nnkiln.ir.layout import dense_strides
from nnkiln.ir.op import Condition, Op, located
from nnkiln.ir.types import TensorType, boolean, i64
from nnkiln.passes.fuse import fuse
from nnkiln.passes.regions.growth import operands
from nnkiln.program.abi import ALIGNMENT

MAX_START_TERMS = 6


class StepPlanner:
    """Schedules one graph. `planned` are the dimensions known before a run; `known` those now.

    Inside `depth` regions, `limits` has the greatest value of each size that varies with the tile.
    """

    def __init__(self, assembly: Assembly, planned: frozenset[Dim], known: set[Dim]) -> None:
        self.depth = 0
        self.limits: dict[str, Size] = {}
        self.assembly = assembly
        self.planned = planned
        self.known = set(known)
        self.steps: list[Step] = []
        self.views: dict[Value, View] = {}
        self._joined: dict[Node, list[tuple[Value, View]]] = {}
        self._homes: dict[Value, View] = {}
        self._reserved: set[Buffer] = set()
        self._grown: dict[Buffer, Size] = {}  # the bytes of blocks that this graph appends to
        # Conditions with their places in the graph's list, under a dimension that they wait for.
        self._waiting: dict[Dim, list[tuple[int, Condition]]] = {}
        self._origins: tuple[str, ...] = ()

    def new_view(self, type: TensorType) -> View:
        return View.dense(self._new_buffer(bytes_of(type), type.shape), type)

    def _new_buffer(self, size: Size, shape: Shape = ()) -> Buffer:
        if self.depth:
            return Buffer("workspace", dims.substitute(size, self.limits), depth=self.depth)
        is_planned = self.planned.issuperset(dims.dims_in([size, *shape]))
        return Buffer("workspace" if is_planned else "block", size)

    def graph(
        self, graph: Graph, inputs: Sequence[View], homes: Sequence[View | None]
    ) -> list[View]:
        """Appends the graph's steps. Returns where its results lie: in `homes` if that was free."""
        self.views.update(zip(graph.inputs, inputs, strict=True))
        for value, home in zip(graph.outputs, homes, strict=True):
            if home is not None and home.type == value.type:
                self._homes.setdefault(value, home)
        self._check(enumerate(graph.conditions))
        policy = self.assembly.target.policy
        groups = fuse(graph, narrow=policy.stays_narrow)
        streams = choose_streams(graph, groups) if policy.streams and not self.depth else ()
        streamed = {group.last: stream for stream in streams for group in stream.groups}
        self._choose_homes(node for node in reversed(graph.nodes) if node not in streamed)
        if self.depth:
            self._share_homes(graph, groups)
        for group in groups:
            self._origins = group.last.origins
            if (stream := streamed.get(group.last)) is None:
                self._group(group)
            elif group is stream.groups[-1]:
                self.steps += StreamWriter(self, stream).steps()
            if defined := group.last.op.defines():
                self.known.update(defined)
                self._check(sorted(c for dim in defined for c in self._waiting.pop(dim, ())))
        return [self.views[value] for value in graph.outputs]

    def steps_for(self, graph: Graph, inputs: Sequence[View], home: View) -> list[Step]:
        """Those that leave a graph's one result in `home`, for the caller to put somewhere."""
        inner = self._nested()
        inner._reserved, inner._origins = {home.buffer}, ()
        inner.copy(inner.graph(graph, inputs, [home])[0], home)
        return inner.steps

    def copy(self, source: View, destination: View) -> None:
        self._reserve(destination)
        if not source.is_same_memory(destination):
            original = Value(source.type, known=self._content(source))
            self.views[original] = source
            self._compute(ops.Copy(), destination, original)

    @staticmethod
    def _content(view: View) -> np.ndarray | None:
        """A fill goes into the kernel's code."""
        content = view.buffer.content
        return content if content is not None and content.size == 1 else None

    def _compute(self, op: Op, destination: View, *inputs: Value) -> None:
        node = Node(op, inputs, self._origins)
        node.outputs = (Value(destination.type, node),)
        self._homes[node.output] = destination
        self._launch(Group(None, after=(node,)) if inputs else Group(node))

    def _check(self, conditions: Iterable[tuple[int, Condition]]) -> None:
        for place, condition in conditions:
            unknown = [dim for dim in dims.dims_in([condition.slack]) if dim not in self.known]
            if not unknown:
                code = self.assembly.failure_code(condition.rule, self.known)
                self.steps.append(Check(condition.slack, code))
            else:
                self._waiting.setdefault(unknown[0], []).append((place, condition))

    # Placement

    def _choose_homes(self, backwards: Iterable[Node]) -> None:
        for node in backwards:
            if isinstance(node.op, ops.Reshape | ops.Transpose):
                home = self._home_before(node)
                if home is not None and self.known.issuperset(dims.dims_in(home.shape)):
                    self._homes.setdefault(node.inputs[0], home)
            elif isinstance(node.op, ops.WinogradInput | ops.WinogradOutput):
                points = node.output if isinstance(node.op, ops.WinogradInput) else node.inputs[0]
                self._homes.setdefault(points, self._skewed_view(points.type))
            elif isinstance(node.op, ops.Pad | ops.Concat):
                whole = self._homes.setdefault(node.output, self.new_view(node.output.type))
                if whole.buffer.kind != "block":
                    for value, part in self._parts(node, whole):
                        if self.known.issuperset(dims.dims_in([part.offset, *part.shape])):
                            self._homes.setdefault(value, part)

    def _share_homes(self, graph: Graph, groups: Sequence[Group]) -> None:
        """What a tile's result is an elementwise map of is made in that result, and mapped there.

        The result is far away, and a softmax's stores then wait for memory while it computes.
        """
        places = {node: place for place, group in enumerate(groups) for node in group.nodes}
        for place, group in enumerate(groups):
            if group.anchor is not None or (home := self._homes.get(group.last.output)) is None:
                continue
            for value in operands(group):
                is_free = value not in self._homes and value not in graph.outputs
                ends_here = all(
                    places[reader] <= place and not isinstance(reader.op, ops.IndexMap)
                    for reader in graph.consumers[value]
                )
                fits = value.type == home.type and value.produced_by(ops.Elementwise)
                if is_free and ends_here and fits:
                    self._homes[value] = home
                    break

    def _parts(self, node: Node, whole: View) -> list[tuple[Value, View]]:
        """Where the inputs of a Pad or a Concat lie in its result."""
        if isinstance(node.op, ops.Pad):
            return [(node.inputs[0], whole.part(node.op.before, node.inputs[0].shape))]
        if node not in self._joined:
            assert isinstance(node.op, ops.Concat)
            axis, parts = node.op.axis, []
            whole = replace(whole, strides=tuple(map(self._short, whole.strides)))
            starts: list[Size] = [0] * len(whole.shape)
            for value in node.inputs:
                parts.append((value, whole.part(tuple(starts), value.shape)))
                starts[axis] = self._short(starts[axis] + value.shape[axis])
            self._joined[node] = parts
        return self._joined[node]

    def _short(self, size: Size) -> Size:
        """A long sum gets a name, or every part of a Concat would spell out those before it."""
        is_long = isinstance(size, dims.Expr) and len(size.terms) > MAX_START_TERMS
        if not is_long or self.depth or not self.known.issuperset(dims.dims_in([size])):
            return size
        factor, rest = dims.split_factor(size)
        self.assembly.slot(dim := Dim(f"?sum{len(self.assembly.slots)}"))
        self.steps.append(SetDims({dim: rest}))
        self.known.add(dim)
        return dims.size_of(dim) * factor

    def _home_before(self, node: Node) -> View | None:
        """Where the input of a reshape or a transposition should lie, so that nothing is copied."""
        source, home = node.inputs[0], self._homes.get(node.output)
        if isinstance(node.op, ops.Transpose):
            perm = node.op.perm
            back = ops.Transpose(tuple(perm.index(axis) for axis in range(len(perm))))
            can_write = _keeps_long_rows(source, perm) or source.produced_by(ops.Tiled) is not None
            return home.mapped(back) if home and can_write else None
        if home is None and (found := source.produced_by(ops.Transpose)) is not None:
            moved = self.new_view(found[1][0].type).mapped(found[0])
            if (
                moved
                and moved.buffer.kind != "block"
                and not moved.mapped(ops.Reshape(node.output.shape))
            ):
                home = self._homes[node.output] = self.new_view(node.output.type)
        return home and home.mapped(ops.Reshape(source.shape))

    def _skewed_view(self, type: TensorType) -> View:
        """Slices of the first axis lie an odd number of lines apart, in different cache sets."""
        factor, unit = dims.split_factor(dims.product(type.shape[1:]))
        line = ALIGNMENT // type.dtype.itemsize
        stride = (-(-factor // line) | 1) * line * unit
        buffer = self.new_view(type.with_shape((type.shape[0], stride))).buffer
        return View(buffer, type.dtype, type.shape, (stride, *dense_strides(type.shape[1:])))

    def _reserve(self, view: View) -> None:
        if view.buffer.kind == "block" and view.buffer not in self._reserved:
            self._reserved.add(view.buffer)
            self.steps.append(Reserve(view.buffer, self._grown.get(view.buffer, view.buffer.bytes)))

    def place(self, value: Value) -> View:
        view = self.views[value] = self._homes.get(value) or self.new_view(value.type)
        self._reserve(view)
        return view

    # Nodes

    def _launch(self, group: Group) -> None:
        self.place(group.last.output)
        if group.last.output.type.size != 0:
            self.steps.append(self.assembly.launch(group, self.views, self._scratch))

    def _scratch(self, type: TensorType) -> View:
        self._reserve(view := self.new_view(type))
        return view

    def _group(self, group: Group) -> None:
        node = group.last
        sources = [self.views[value] for value in node.inputs if not group.after + group.before]
        match node.op:
            case ops.Constant(array):
                self.views[node.output] = self.assembly.constant_view(array)
            case ops.IndexMap() as op:
                self.views[node.output] = sources[0].mapped(op) or self._reshape(node, sources[0])
            case ops.Packed(stacked=stacked):  # its strides are the stack's, and then a panel's
                self.views[node.output] = replace(
                    sources[0], strides=sources[0].strides[: stacked + 1]
                )
            case ops.Pad() | ops.Concat() as op:
                whole = self.place(node.output)
                if isinstance(op, ops.Pad):
                    self._compute(ops.Border(op.before, node.inputs[0].shape, op.fill), whole)
                for value, part in self._parts(node, whole):
                    self.copy(self.views[value], part)
            case ops.Scatter():
                self.copy(sources[0], self._homes.setdefault(node.output, self.place(node.output)))
                self._launch(group)
            case ops.Measure(dim):
                rule = located(node.origins, f"a size must be from {dim.min} to {dim.max}")
                self.steps.append(ReadDim(dim, sources[0], self.assembly.failure_code(rule)))
                self.views[node.output] = sources[0]
            case ops.If() as op:
                self.views.update(zip(node.outputs, self._branch(op, sources), strict=True))
            case ops.Loop() as op:
                self.views.update(zip(node.outputs, self._loop(node, op, sources), strict=True))
            case ops.Tiled() as op:
                self._region(op, sources, [self.place(value) for value in node.outputs])
            case _:
                self._launch(group)

    def _reshape(self, node: Node, source: View) -> View:
        """Copies what is not contiguous enough to be reshaped in place."""
        home = self._homes.get(node.output)
        if home is None or home.mapped(ops.Reshape(source.shape)) is None:
            home = self.new_view(node.output.type)
        destination = home.mapped(ops.Reshape(source.shape))
        assert destination is not None
        self.copy(source, destination)
        return home

    # Control flow

    def _nested(self, *dims_known: Dim) -> StepPlanner:
        inner = StepPlanner(self.assembly, self.planned, {*self.known, *dims_known})
        inner._origins, inner.depth, inner.limits = self._origins, self.depth, self.limits
        return inner

    def _region(self, op: ops.Tiled, inputs: list[View], results: list[View]) -> None:
        tiles = TileLoop(op, self.depth, self.limits, self.assembly.threads)
        body = self._nested(*tiles.dims)
        body.depth, body.limits, body.steps = self.depth + 1, tiles.limits, tiles.first_steps()
        places = zip(results, op.corners, op.body.outputs, strict=True)
        homes = [result.part(corner, value.shape) for result, corner, value in places]
        body._reserved = {result.buffer for result in results}
        first_kernel = len(self.assembly.kernels)
        # What is wanted transposed is copied there, a tile at a time.
        offered = [home if home.strides[-1] == 1 or home.shape[-1] == 1 else None for home in homes]
        for source, home in zip(body.graph(op.body, inputs, offered), homes, strict=True):
            body.copy(source, home)
        kernels = self.assembly.kernels
        kernels[first_kernel:] = map(tiles.over_all_tiles, kernels[first_kernel:])
        steps = tiles.steps(body.steps, self._new_buffer)
        if steps[-1].scratch.kind == "block":
            self.steps.append(Reserve(steps[-1].scratch, steps[-1].scratch.bytes))
        self.steps += steps

    def _deliver(
        self, sources: Sequence[View], destinations: Sequence[View], varying: Sequence[Dim]
    ) -> None:
        """Copies results to where their reader expects them, first setting the `varying` sizes."""
        self._resize(sources, destinations, varying)
        for source, destination in zip(sources, destinations, strict=True):
            self.copy(replace(source, shape=destination.shape), destination)

    def _resize(
        self, sources: Sequence[View], destinations: Sequence[View], varying: Sequence[Dim]
    ) -> None:
        sizes = {
            dim: size
            for source, destination in zip(sources, destinations, strict=True)
            for size, wanted in zip(source.shape, destination.shape, strict=True)
            if isinstance(dim := dims.as_atom(wanted), Dim) and dim in varying
        }
        self.steps.append(SetDims(sizes))

    def _branch(self, op: ops.If, inputs: list[View]) -> list[View]:
        results = [self.new_view(type) for type in op.results]
        split = 1 + len(op.branches[0].inputs)
        arms = []
        for graph, captured in zip(op.branches, (inputs[1:split], inputs[split:]), strict=True):
            arm = self._nested()
            arm._deliver(arm.graph(graph, captured, results), results, op.varying)
            arms.append(arm.steps)
        self.steps.append(Branch(inputs[0], *arms))
        return results

    def _loop(self, node: Node, op: ops.Loop, inputs: list[View]) -> list[View]:
        """The body writes the next carried values beside the current ones, then replaces those."""
        counter = op.defines()[-1] if not op.counted else Dim(f"?loop{len(self.assembly.slots)}")
        self.assembly.slot(counter)
        count = dims.size_of(counter)
        initial, captured = inputs[1 : 1 + op.carried], inputs[1 + op.carried :]
        carried = [self.new_view(value.type) for value in node.outputs[: op.carried]]
        goes_on = self.new_view(TensorType(boolean, ()))
        if op.counted:
            self._deliver(initial, carried, op.varying)
        else:
            self._deliver([inputs[0], *initial], [goes_on, *carried], op.varying)
        self.steps.append(SetDims({counter: 0}))
        stacks = [self._stack(value, op, count) for value in node.outputs[op.carried :]]

        body = self._nested(counter, *op.varying)
        iteration = self.new_view(TensorType(i64, ()))
        if op.body.inputs[0] in (*op.body.consumers, *op.body.outputs):
            body._compute(ops.Sizes((count,), (), i64), iteration)
        following = list(map(body._following, op.body.inputs[1:], op.body.outputs[1:], carried))
        homes = [*following, *(stack.row(count) for stack in stacks)]
        flag, *results = body.graph(op.body, [iteration, *carried, *captured], [None, *homes])
        if not op.counted:
            body.copy(flag, goes_on)
        for result, home in zip(results, homes, strict=True):
            body.copy(result, home)
        body._carry(following, carried, op.varying)
        self.steps.append(Repeat(counter, op.trips if op.counted else goes_on, body.steps))
        return [*carried, *stacks]

    def _following(self, current: Value, following: Value, view: View) -> View:
        """Where a carried value's successor goes. One that only appends to it lies over it."""
        found = following.produced_by(ops.Concat)
        appends = (
            found and found[1][0] is current and dims.product(view.shape[: found[0].axis]) == 1
        )
        if not appends or view.buffer.kind != "block":
            return self.new_view(following.type)
        self._grown[view.buffer] = bytes_of(following.type)
        return View.dense(view.buffer, following.type)

    def _stack(self, result: Value, op: ops.Loop, count: Size) -> View:
        """Room for a slice from each iteration, which grows if their number is not known."""
        stack = self.new_view(result.type)
        if not op.counted:
            stack.buffer.bytes = (count + 1) * stack.strides[0] * stack.dtype.itemsize
        self._reserve(stack)
        return stack

    def _carry(self, following: list[View], carried: list[View], varying: Sequence[Dim]) -> None:
        self._resize(following, carried, varying)
        for source, destination in zip(following, carried, strict=True):
            # The source's own strides are in terms of sizes that have just changed.
            self.copy(View.dense(source.buffer, destination.type), destination)


def _keeps_long_rows(x: Value, perm: tuple[int, ...]) -> bool:
    """Whether a kernel can write the transposed tensor as fast as it would `x`."""
    return perm[-1] == x.rank - 1 and dims.at_most(ALIGNMENT, x.shape[-1] * x.dtype.itemsize)
