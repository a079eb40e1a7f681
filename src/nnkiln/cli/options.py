"""The options of `nnkiln.load`, as flags."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import click

from nnkiln.dims import MAX_DIM, Dim

Command: TypeAlias = Callable[..., None]

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")


def flag_group(
    keyword: str, build: Callable[..., object], flags: dict[str, dict[str, Any]]
) -> Callable[[Command], Command]:
    """Adds `flags` to a command, which receives `build(**those given)` as `keyword`."""
    names = {flag: flag.removeprefix("--").replace("-", "_") for flag in flags}

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gathered(**arguments: Any) -> None:
            values = {name: arguments.pop(name) for name in names.values()}
            given = {name: value for name, value in values.items() if value not in (None, ())}
            command(**arguments, **{keyword: build(**given)})

        for flag, settings in reversed(flags.items()):
            click.option(flag, names[flag], **settings)(gathered)
        return gathered

    return decorate


def _assignments(flag: str, texts: Sequence[str], parse: Callable[[str], object]) -> dict[str, Any]:
    parsed = {}
    for text in texts:
        name, _, value = text.rpartition("=")
        try:
            if not name:
                raise ValueError
            parsed[name] = parse(value)
        except ValueError:
            form = _FLAGS[flag]["metavar"]
            raise click.BadParameter(f"{text!r} is not like {form}", param_hint=flag) from None
    return parsed


def _size(entry: str) -> int | Dim | None:
    if named := re.fullmatch(r"([A-Za-z_]\w*)(?::(\d+))?", entry):
        return Dim(named[1], max=int(named[2] or MAX_DIM))
    return None if entry in ("?", "-1") else int(entry)


def _sizes(text: str) -> list[int | Dim | None]:
    entries = re.split(r",|(?<=[\d?])\s*x\s*(?=[-\d?])", text.strip("[]()"))
    return [_size(entry.strip()) for entry in entries if entry.strip()]


def _load_options(
    shape: Sequence[str] = (), constant: Sequence[str] = (), threads: str = "1", **plain: Any
) -> dict[str, Any]:
    return {
        "threads": int(threads) if threads.isdecimal() else threads,
        "shapes": _assignments("--shape", shape, _sizes),
        "constants": _assignments("--constant", constant, json.loads),
        **plain,
    }


_FLAGS: dict[str, dict[str, Any]] = {
    "--threads": {"metavar": "N|auto", "help": "Threads inside one run.  [default: 1]"},
    "--target": {"metavar": "NAME", "help": "The CPU to compile for.  [default: host]"},
    "--engine": {
        "metavar": "cpu|opencl|opencl:N",
        "help": "What runs the model; see inspect --devices.  [default: cpu]",
    },
    "--rounding": {
        "type": click.Choice(["litert-reference", "micro"]),
        "help": "Whose integer arithmetic a TFLite model follows.",
    },
    "--precision": {
        "type": click.Choice(["default", "strict"]),
        "help": "strict makes no rewrite that changes a float's rounding.",
    },
    "--signature": {"metavar": "KEY", "help": "The TFLite signature or TOSA function to run."},
    "--shape": {
        "multiple": True,
        "metavar": "NAME=1,3,?",
        "help": "Pin an input's dimensions. ? keeps one as declared; n:512 names and bounds one.",
    },
    "--constant": {
        "multiple": True,
        "metavar": "NAME=JSON",
        "help": "Fix an input's value, which removes the input.",
    },
    "--denormals": {
        "type": click.Choice(["flush", "keep"]),
        "help": "What becomes of tiny floats.  [default: flush]",
    },
    "--loop-timeout": {
        "type": float,
        "metavar": "SECONDS",
        "help": "The time that a run may spend in loops.",
    },
}

_CACHE_FLAGS: dict[str, dict[str, Any]] = {
    "--cache-dir": {"metavar": "FOLDER", "help": "Where to keep compiled code."},
    "--no-cache": {"is_flag": True, "help": "Compile afresh, and keep nothing."},
}


def _with_cache(cache_dir: str | None = None, no_cache: bool = False, **rest: Any) -> object:
    if no_cache and cache_dir:
        raise click.UsageError("--no-cache excludes --cache-dir")
    return {**_load_options(**rest), "cache": cache_dir or not no_cache}


def _model_options(**given: Any) -> object:
    return {name: value for name, value in _load_options(**given).items() if name != "threads"}


# Those that say what to compile, and not how to run it.
_MODEL_FLAGS = {
    f: _FLAGS[f] for f in ("--rounding", "--precision", "--signature", "--shape", "--constant")
}

model_flags = flag_group("options", _model_options, _MODEL_FLAGS)
load_flags = flag_group("options", _load_options, _FLAGS)
load_and_cache_flags = flag_group("options", _with_cache, _FLAGS | _CACHE_FLAGS)
