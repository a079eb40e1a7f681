"""The options of `load`, and their checks."""

from __future__ import annotations

import inspect
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, TypedDict, TypeVar

from nnkiln.dims import Dim
from nnkiln.errors import InvalidInput
from nnkiln.program.abi import MAX_THREADS
from nnkiln.program.cache import CacheOption
from nnkiln.program.signature import Part
from nnkiln.runtime.core.executable import RunOptions
from nnkiln.system.quotas import usable_cpus

Shapes: TypeAlias = Mapping[str, Sequence[int | str | Dim | None]]
Function = TypeVar("Function", bound=Callable[..., Any])


class Keywords(TypedDict, total=False):
    """What a type checker lets a caller give for each of the Options."""

    threads: int | Literal["auto"]
    shapes: Shapes | None
    constants: Mapping[str, Any] | None
    rounding: Literal["litert-reference", "micro"] | None
    precision: Literal["default", "strict"]
    signature: str | None
    loop_timeout: float
    denormals: Literal["flush", "keep"]
    target: str
    engine: str
    cache: CacheOption
    cache_blob: bytes | None
    seed: int | None


class Options(NamedTuple):
    """`nnkiln.load` explains each. Pickles hold them by position, so a new one goes last."""

    threads: int | str = 1
    shapes: Shapes | None = None
    constants: Mapping[str, Any] | None = None
    rounding: str | None = None
    precision: str = "default"
    signature: str | Part | None = None
    loop_timeout: float = 30.0
    denormals: str = "flush"
    target: str = "host"
    engine: str = "cpu"
    cache: CacheOption = True
    cache_blob: bytes | None = None
    seed: int | None = None

    def check(self) -> None:
        """All but what needs the model or the machine."""
        for name, value in (("shapes", self.shapes), ("constants", self.constants)):
            if value is not None and not isinstance(value, Mapping):
                raise InvalidInput(f"{name} must be a dict by input name, not {value!r}")
        if self.precision not in ("default", "strict"):
            raise InvalidInput(f'precision must be "default" or "strict", not {self.precision!r}')

    def for_running(self) -> RunOptions:
        seed = self.seed
        if seed is not None and not (isinstance(seed, numbers.Integral) and 0 <= int(seed) < 2**64):
            raise InvalidInput(f"seed must be None or from 0 to 2**64 - 1, not {seed!r}")
        options = run_options(self.threads, self.denormals, self.loop_timeout, self.engine)
        return options._replace(seed=None if seed is None else int(seed))


def thread_count(threads: int | str) -> int:
    if threads == "auto":
        threads = min(usable_cpus(), MAX_THREADS)
    if not isinstance(threads, numbers.Integral) or not 1 <= int(threads) <= MAX_THREADS:
        raise InvalidInput(f'threads must be "auto" or from 1 to {MAX_THREADS}, not {threads!r}')
    return int(threads)


def run_options(threads: int | str, denormals: str, loop_timeout: float, engine: str) -> RunOptions:
    kind, colon, number = engine.partition(":") if isinstance(engine, str) else ("", "", "")
    if engine != "cpu" and (kind != "opencl" or (colon and not number.isdecimal())):
        raise InvalidInput(f'the engine must be "cpu", "opencl" or like "opencl:1", not {engine!r}')
    if denormals not in ("flush", "keep"):
        raise InvalidInput(f'denormals must be "flush" or "keep", not {denormals!r}')
    if not isinstance(loop_timeout, int | float) or not loop_timeout > 0:
        raise InvalidInput(
            f"loop_timeout must be a positive number of seconds, not {loop_timeout!r}"
        )
    return RunOptions(thread_count(threads), denormals == "flush", loop_timeout, engine)


def takes_options(function: Function) -> Function:
    """Spells out `**options` for `help` and `inspect.signature`."""
    signature = inspect.signature(function)
    *own, _ = signature.parameters.values()
    kind = inspect.Parameter.KEYWORD_ONLY
    own += [inspect.Parameter(n, kind, default=x) for n, x in Options._field_defaults.items()]
    function.__dict__["__signature__"] = signature.replace(parameters=own)
    return function
