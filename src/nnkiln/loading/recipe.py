"""A model and the options that shape its code: where its programs come from."""

from __future__ import annotations

import hashlib
import weakref
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

from nnkiln import limits
from nnkiln.errors import InvalidBlob, InvalidModel, InvalidState, owning_faults
from nnkiln.loading import external, progress, shapes
from nnkiln.loading.collector import collecting_seldom
from nnkiln.loading.external import ExternalFile
from nnkiln.loading.hardware import Hardware
from nnkiln.loading.options import Options
from nnkiln.loading.sources import Source, read_source
from nnkiln.loading.store import Store
from nnkiln.program import blob
from nnkiln.program.key import key_of
from nnkiln.program.program import Draft, Program
from nnkiln.program.signature import Contents, Description, Facts, NeedsFacts
from nnkiln.system.mappings import LEAST_MAPPED_BYTES, passing_pages_returned

if TYPE_CHECKING:
    from nnkiln.frontends.reader import Reader
    from nnkiln.ir.network import Network

PICKLE_VERSION = 2


class Recipe:
    """Describes a model and supplies its programs. Only a miss imports a front end or the compiler.

    `compiles` and `cache_hits` count programs. `cache` is the option with its folder resolved.
    `edit` comes between the file and the compiler, and must not be used with a cache.
    """

    def __init__(
        self,
        source: object,
        options: Options,
        size_limit: limits.Limit = limits.FILE_BYTES,
        edit: Callable[[Reader], Reader] | None = None,
    ) -> None:
        options.check()
        self._begin(options, edit)
        self.source = read_source(source, size_limit)
        self.contents = self._read(options, size_limit)

    def _begin(self, options: Options, edit: Callable[[Reader], Reader] | None = None) -> None:
        """Sets up all that belongs to one process."""
        self.hardware = Hardware(options.target, options.engine, options.denormals == "flush")
        self._store = Store(options.cache, options.cache_blob)
        # The contents and the store have what they need of these, which are the caller's.
        self._options = options._replace(shapes=None, constants=None, cache_blob=None)
        self._edit = edit
        self.cache = self._store.cache
        self.compiles = self.cache_hits = 0
        self._reader: Reader | None = None
        self._needs: dict[bytes, NeedsFacts] = {}
        self._programs: dict[bytes, weakref.ref[Program]] = {}

    def _read(self, options: Options, size_limit: limits.Limit) -> Contents:
        with owning_faults("reading the model"), limits.within_memory("reading the model"):
            description, locations = self._describe()
        files = {name: external.examine(self.source.path, name, self._store) for name in locations}
        if not all(file.digest for file in files.values()):
            self._open_reader()  # says what is wrong with the file
        self._store.require_subject(self._subject(files), "model")
        size = self.source.size + sum(file.size for file in files.values())
        size_limit.check(size, "with its external data, the model has {} bytes")
        given = options.shapes or {}
        fixed = shapes.fixed_values(description.inputs, options.constants or {})
        pinned = {name: array.shape for name, array in fixed.items()}
        ports = shapes.with_shapes(description.inputs, {**given, **pinned})
        inputs = tuple(port for port in ports if port.name not in fixed)
        return Contents(description, files, fixed, inputs, shapes.loose_dims(inputs, given))

    def build(self, facts: Facts) -> Program:
        """Raises NeedsFacts if `facts` are not enough."""
        key = self._program_key(facts)
        try:
            found = self._needs.get(key) or self.hardware.unless_stale(self._store.get(key))
            is_hit = found is not None
            if not is_hit:
                found = self._compile(key, facts)
        finally:
            self._reader = None
        if isinstance(found, NeedsFacts):
            self._needs[key] = found
            raise _without_traceback(found)
        assert isinstance(found, Program)
        self.cache_hits += is_hit
        self.compiles += not is_hit
        self._programs = {k: held for k, held in self._programs.copy().items() if held()}
        self._programs[key] = weakref.ref(found)
        if not self._needs:  # there will be no variants to compile
            self.source.release()
        return found

    def stored_shapes(self) -> Mapping[str, tuple[int, ...]]:
        """What the file gives as the present shapes of inputs that may vary, if its format does."""
        return getattr(self._reader or self._open_reader(), "stored_shapes", {})

    def network(self, facts: Facts) -> Network:
        """The front end's graph. Raises NeedsFacts if `facts` are not enough."""
        from nnkiln.frontends.translate import translate

        if self._reader is None:
            self.source.require_unchanged()
        reader = self._reader or self._open_reader()
        is_strict, isa = self._options.precision == "strict", self.hardware.target.isa
        return translate(reader, facts, self.contents.fixed, is_strict, isa.has_doubles)

    def blob(self) -> bytes:
        """Holds the programs in use; if the model is not loaded, what loading it would need."""
        facts = Facts(shapes={p.name: p.shape for p in self.contents.inputs if p.shape is not None})
        key, records = self._program_key(facts), self._records()
        if key not in records:
            try:
                records[key] = self.build(facts)
            except NeedsFacts as needs:
                records[key] = needs
        return self._store.export(self._subject(self.contents.external), records)

    def __getstate__(self) -> tuple[int, Source, Options, Contents]:
        made = self._store.export(self._subject(self.contents.external), self._records())
        options = self._options._replace(cache_blob=made)
        return PICKLE_VERSION, self.source.portable(), options, self.contents

    def __setstate__(self, state: tuple[int, Source, Options, Contents] | dict[str, Any]) -> None:
        version, self.source, options, self.contents = (
            _from_version_1(state) if isinstance(state, dict) else state
        )
        if version > PICKLE_VERSION:
            raise InvalidBlob("this model was pickled by a later release of nnkiln")
        self._begin(options)
        self._store.require_subject(self._subject(self.contents.external), "model")

    def _records(self) -> dict[bytes, object]:
        programs = {key: held() for key, held in self._programs.copy().items()}
        return {
            self._description_key(): (self.contents.description, tuple(self.contents.external)),
            **self._needs,
            **{key: program for key, program in programs.items() if program is not None},
        }

    def _subject(self, files: Mapping[str, ExternalFile]) -> bytes:
        """What tells this model from others. Every release must compute the same."""
        digests = [self.source.digest, *(file.digest for file in files.values())]
        return hashlib.sha256(b"".join(digests)).digest()

    def _description_key(self) -> bytes:
        chosen = {
            "rounding": repr(self._options.rounding),
            "signature": repr(self._options.signature),
        }
        return key_of("description", content=self.source.digest, **chosen)

    def _program_key(self, facts: Facts) -> bytes:
        return key_of(
            "program",
            content=self._subject(self.contents.external),
            rounding=self._options.rounding,
            precision=self._options.precision,
            signature=self._options.signature,
            constants=self.contents.fixed,
            facts=facts,
            hardware=self.hardware.identity,
        )

    def _describe(self) -> tuple[Description, tuple[str, ...]]:
        """The description, and the names of the external files."""
        key = self._description_key()
        record: tuple[Description, tuple[str, ...]] | None = self._store.get(key)
        if record is None:
            data = self.source.view()
            reader = self._open_reader(data)
            locations = external.locations_in(data) if reader.description.format == "onnx" else ()
            self.source.require_unchanged()
            record = self._store.put(key, self.source.name, (reader.description, locations))
            # Weights read before their digest is taken may not be those that it stands for.
            self._reader = None if locations else reader
        return record

    def _open_reader(self, data: bytes | memoryview | None = None) -> Reader:
        from pathlib import Path

        from nnkiln.frontends.formats import open_reader

        data = self.source.view() if data is None else data
        if data[: len(blob.MAGIC)] == blob.MAGIC:
            raise InvalidModel("this is a cache blob: pass it as cache_blob=, beside its model")
        path = Path(self.source.path) if self.source.path else None
        rounding, signature = self._options.rounding, self._options.signature
        reader = open_reader(data, path=path, rounding=rounding, signature=signature)
        return self._edit(reader) if self._edit else reader

    def _compile(self, key: bytes, facts: Facts) -> Program | NeedsFacts:
        name, activity = self.source.name, "compiling the model"
        sizes = (self.source.size, *(file.size for file in self.contents.external.values()))
        sweeping = passing_pages_returned() if max(sizes) >= LEAST_MAPPED_BYTES else nullcontext()
        with (
            progress.compiling(name),
            owning_faults(activity),
            limits.within_memory(activity),
            sweeping,
            collecting_seldom(),
        ):
            made = self._draft(facts)
            if self._store.offer(key, name, made, self._check_files) and isinstance(made, Draft):
                made.weights.discard()  # before the stored ones, which processes share, are read
                if isinstance(stored := self._store.get(key), Program):
                    return stored
                made = self._draft(facts)
            finished = made.finished() if isinstance(made, Draft) else made
            self._check_files()
            return finished

    def _draft(self, facts: Facts) -> Draft | NeedsFacts:
        try:
            return self.hardware.compile(self.network(facts))
        except NeedsFacts as needs:
            return _without_traceback(needs)

    def _check_files(self) -> None:
        """Those that are mapped have been read until now."""
        self.source.require_unchanged()
        for name, file in self.contents.external.items():
            if external.examine(self.source.path, name, self._store) != file:
                raise InvalidState(f"{name} has changed since {self.source.name} was loaded")


def _from_version_1(state: dict[str, Any]) -> tuple[int, Source, Options, Contents]:
    target, cache, made, *device = state["begin"]
    engine, flushes = device or ("cpu", True)
    options = Options(
        rounding=state["_rounding"],
        signature=state["_signature"],
        denormals="flush" if flushes else "keep",
        target=target,
        engine=engine,
        cache=cache,
        cache_blob=made,
    )
    kept = (state[name] for name in ("description", "_external", "_fixed", "inputs"))
    return 1, state["_source"], options, Contents._make([*kept, frozenset()])


def _without_traceback(needs: NeedsFacts) -> NeedsFacts:
    """A copy, since an exception that has been raised keeps the whole parsed model alive."""
    return NeedsFacts(str(needs), needs.values, needs.dims, needs.ranks)
