"""`nnkiln export`: a model as a C library or a WebAssembly module."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

import nnkiln
from nnkiln import targets
from nnkiln.cli.destinations import check_destinations
from nnkiln.cli.options import json_option, model_flags
from nnkiln.tools.console import print_json, say
from nnkiln.tools.data.saving import replacing

_TARGETS = ", ".join(["host", *targets.TARGETS, *targets.DEVICES])


@click.command(
    short_help="Write a model as a C library, or as WebAssembly.",
    epilog=f"Named targets: {_TARGETS}. Add -windows or -macos for those systems.",
)
@click.argument("source", metavar="MODEL")
@click.option("-o", "--output", "folder", metavar="FOLDER", required=True, help="Where to write.")
@click.option("--name", default="model", show_default=True, help="The prefix of every C name.")
@click.option("--target", default="host", show_default=True, help="A named CPU, or an LLVM triple.")
@click.option(
    "--format",
    type=click.Choice(["static", "shared"]),
    default="static",
    show_default=True,
    help="shared adds NAME.py, which loads the library and needs only NumPy.",
)
@click.option("--cpu", help="LLVM's name of the CPU, such as cortex-m0plus.")
@click.option("--features", help="LLVM's features, such as +m,+c.")
@click.option("--abi", help="LLVM's name of the ABI, such as ilp32f.")
@click.option(
    "--max-iterations",
    type=int,
    default=1_000_000,
    show_default=True,
    help="How often one run may repeat loops whose length depends on data.",
)
@click.option("--self-test", is_flag=True, help="Add a main.c that checks one recorded answer.")
@json_option
@model_flags
def export(source: str, folder: str, as_json: bool, options: dict[str, Any], **rest: Any) -> None:
    """Write a model as NAME.h and a library, which needs no heap or operating system."""
    from nnkiln.exporting import cpus, files

    shared = rest["format"] == "shared"
    target = cpus.find_target(
        *(rest[k] for k in ("target", "cpu", "features", "abi")), shared=shared
    )
    names = files.file_names(rest["name"], target.isa, linked=shared, self_test=rest["self_test"])
    paths = [Path(folder, name) for name in names]
    check_destinations("-o", paths, (), source, makes_folder=True)
    with tempfile.TemporaryDirectory() as staging:
        exported = nnkiln.export(source, staging, **options, **rest)
        Path(folder).mkdir(parents=True, exist_ok=True)
        _move(exported.files, paths)
    report = asdict(exported) | {"files": list(map(str, paths))}
    if as_json:
        print_json(report)
        return
    say(f"Wrote {', '.join(report['files'])} for {report['target']}:")
    for key, value in report.items():
        if key.endswith("_bytes"):
            absent = "no bound" if key == "workspace_bytes" else "unknown"
            say(f"  {key.replace('_', ' '):<16}{absent if value is None else f'{value:,}':>15}")
    if exported.peak_layer:
        say(f"  peak of the workspace: {exported.peak_layer}")
    say(f"  imports: {', '.join(report['imports']) or 'none'}")


def _move(files: Sequence[Path], paths: Sequence[Path]) -> None:
    """All are written before any replaces an older one, for a header suits only its own library."""
    with ExitStack() as stack:
        for file, path in zip(files, paths, strict=True):
            stream = stack.enter_context(replacing(path))
            stream.write(file.read_bytes())
            stream.flush()
