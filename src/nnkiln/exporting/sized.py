"""`NAME_measure` and `NAME_run_sized`, which take their sizes from a `NAME_sizes`."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from nnkiln import dims
from nnkiln.codegen.emitter import word_type
from nnkiln.codegen.function import Function
from nnkiln.codegen.values import Pointer, Value
from nnkiln.compiler.emit.assembly import Assembly
from nnkiln.compiler.emit.functions import leading_checks
from nnkiln.compiler.emit.writer import Writer
from nnkiln.compiler.pipeline import Plan
from nnkiln.dims import Dim, Size
from nnkiln.exporting import steps
from nnkiln.exporting.interface import OPEN, Interface, Result
from nnkiln.exporting.needs import MAX_BYTES
from nnkiln.exporting.steps import DirectWriter, require_pointer
from nnkiln.ir.types import i32, i64, u8, u32
from nnkiln.program.abi import FRAME_CAPACITY, FRAME_DIMS

# Set once a size that the caller gave has been raised.
_RAISED = Dim("?raised")


class SizedEntries:
    """The inner functions take the sizes and the frame, and give a `Result`."""

    def __init__(self, assembly: Assembly, plan: Plan, interface: Interface) -> None:
        self._assembly, self._plan, self._interface = assembly, plan, interface
        self._needs = interface.needs

    def write(self, body: str, max_iterations: int) -> None:
        """`body` does the steps after the leading checks; with late outputs, up to the commit."""
        settle, guess = self._settle(), self._guess()
        ending = self._ending() if self._needs.late else None
        self._measure(settle, guess)
        self._run(settle, body, ending, max_iterations)

    def _inner(self) -> Writer:
        return Writer(self._assembly, 2, frame=1)

    def _finish(self, w: Writer) -> str:
        w.f.give(Result.OK)
        return self._assembly.module.share("sizes", w.f)

    def _raise(self, w: Writer, need: tuple[int, Size]) -> None:
        """Makes that word at least that size."""
        word, size = _sizes(w) + need[0], w.size(need[1])
        w.give_if(w.overflows(need[1]) | (size > MAX_BYTES), Result.ERROR_SIZE)
        with w.f.when(word[0].cast(i64) < size):
            word[0] = size.cast(u32)
            w.frame[self._assembly.slot(_RAISED)] = 1

    def _store_shapes(self, w: Writer, tensors: Iterable[int], *, has_run: bool) -> None:
        def store(w: Writer, entry: tuple[int, Size]) -> None:
            is_known = has_run or set(dims.dims_in([entry[1]])) <= set(self._needs.dims)
            _sizes(w)[entry[0]] = w.size(entry[1] if is_known else OPEN).cast(u32)

        ports, first = self._interface.ports, self._interface.shape_word
        w.each([x for t in tensors for x in enumerate(ports[t].shape or (), first(t))], store)

    def _settle(self) -> str:
        """Binds and checks the dimensions, and works out all that they decide."""
        interface, needs, w = self._interface, self._needs, self._inner()

        def bind(w: Writer, numbered: tuple[int, Dim]) -> None:
            size, dim = _sizes(w)[numbered[0]].cast(i64), numbered[1]
            w.give_if((size < dim.min) | (size > dim.max), Result.ERROR_SIZE)
            w.frame[self._assembly.slot(dim)] = size

        w.each(list(enumerate(needs.dims)), bind)
        w.frame[FRAME_CAPACITY] = capacity = _sizes(w)[interface.workspace_word - 1].cast(i64)
        w.give_if(capacity > dims.MAX_DIM, Result.ERROR_SIZE)
        for length in dict.fromkeys(self._plan.outputs[o].shape[a] for _, o, a in needs.caches):
            w.give_if(capacity.differs(0) & (w.size(length) > capacity), Result.ERROR_SIZE)
        checks = list(leading_checks(self._plan.steps))
        w.each(checks, lambda w, check: w.give_if(w.size(check.slack) < 0, Result.ERROR_SIZE))
        planned = [t for t in range(len(interface.ports)) if t not in needs.late]
        words = [(interface.bytes_word(t), needs.tensors[t]) for t in planned]
        w.each([(interface.workspace_word, needs.planned), *words], self._raise)
        self._store_shapes(w, range(len(interface.ports)), has_run=False)
        w.frame[self._assembly.slot(steps.TAKEN)] = w.size(needs.planned)
        return self._finish(w)

    def _guess(self) -> str:
        """Adds room for what the data sizes."""
        interface, needs, w = self._interface, self._needs, self._inner()
        if needs.blocks:
            words = [(interface.bytes_word(t), needs.tensors[t]) for t in needs.late]
            w.each([(interface.workspace_word, needs.workspace), *words], self._raise)
        return self._finish(w)

    def _ending(self) -> tuple[str, str]:
        """One function makes sure that the late outputs fit. The other copies them, and commits."""
        late, w = self._needs.late, self._inner()
        self._store_shapes(w, late, has_run=True)
        w.each([(self._interface.bytes_word(t), b.bytes) for t, b in late.items()], self._raise)

        def hand_over(w: DirectWriter, tensor: int) -> None:
            output, block = w.f.pointer(w.tensors[tensor], u8), late[tensor]
            steps.copy_bytes(w.f, output, w.start(block), w.size(block.bytes))

        last = DirectWriter(self._assembly)
        last.each(list(late), hand_over)
        last.steps(self._plan.steps[self._plan.commit :])
        return self._finish(w), self._finish(last)

    def _entry(self, parameters: int) -> tuple[Function, Pointer, Pointer]:
        """With the sizes, and a frame of zeros."""
        isa, slot = self._assembly.module.isa, self._assembly.slot
        f = Function(isa, [word_type(isa)] * parameters, i32)
        require_pointer(f, f.parameters[0], u32.itemsize)
        for dim in (_RAISED, steps.LIMIT, steps.WANTED):
            slot(dim)
        words = FRAME_DIMS + len(self._assembly.slots)
        frame = f.local(words, i64)
        with f.loop(words) as word:
            frame[word] = 0
        return f, f.pointer(f.parameters[0], u32), frame

    def _measure(self, settle: str, guess: str) -> None:
        interface, (f, sizes, frame) = self._interface, self._entry(1)
        with f.loop(
            interface.shape_word(len(interface.ports)), start=interface.workspace_word
        ) as i:
            sizes[i] = 0
        _unless_ok(f, f.call(settle, sizes, frame))
        f.give(f.call(guess, sizes, frame).cast(i32))
        self._assembly.module.define(f"{interface.name}_measure", f)

    def _run(self, settle: str, body: str, ending: tuple[str, str] | None, iterations: int) -> None:
        interface, slot, (f, sizes, frame) = self._interface, self._assembly.slot, self._entry(5)
        _, inputs, outputs, state, workspace = f.parameters

        def require_room(function: str) -> None:
            _unless_ok(f, f.call(function, sizes, frame))
            with f.when(frame[slot(_RAISED)].differs(0)):
                f.give(Result.ERROR_CAPACITY)

        require_room(settle)
        if interface.state_bytes:
            require_pointer(f, state, interface.alignment)
        room = sizes[interface.workspace_word].cast(i64).at_most(MAX_BYTES)
        with f.when(room > 0):
            require_pointer(f, workspace, interface.alignment)
        tensors, first = f.local(len(interface.ports)), 0
        for addresses, ports in ((inputs, interface.inputs), (outputs, interface.outputs)):
            if ports:
                require_pointer(f, addresses, 1)
                alignments = f.table(np.array([port.dtype.itemsize for port in ports], u8))
                with f.loop(len(ports)) as index:
                    tensors[first + index] = address = f.pointer(addresses)[index]
                    with f.when(sizes[interface.bytes_word(first) + index].differs(0)):
                        require_pointer(f, address, alignments[index].cast(f.word))
            first += len(ports)
        frame[steps.FRAME_ITERATIONS], frame[slot(steps.LIMIT)] = iterations, room
        arguments = tensors, f.data(steps.WEIGHTS), state, workspace, frame, 0
        status = f.call(body, *arguments)
        if self._needs.blocks:
            wanted = frame[slot(steps.WANTED)]
            with f.when(wanted > MAX_BYTES):
                f.give(Result.ERROR_SIZE)
            with f.when(wanted > 0):  # more may follow, so retries must not creep
                sizes[interface.workspace_word] = (2 * wanted).at_most(MAX_BYTES).cast(u32)
                f.give(Result.ERROR_CAPACITY)
        _unless_ok(f, steps.result_of(status))
        if ending:
            require_room(ending[0])
            f.call(ending[1], *arguments)
        f.give(Result.OK)
        self._assembly.module.define(f"{interface.name}_run_sized", f)


def _sizes(w: Writer) -> Pointer:
    return w.f.pointer(w.f.parameters[0], u32)


def _unless_ok(f: Function, result: Value) -> None:
    with f.when(result.differs(Result.OK)):
        f.give(result.cast(i32))
