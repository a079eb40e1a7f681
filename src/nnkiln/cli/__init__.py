"""The `nnkiln` command. Each subcommand has a module of its own."""

from __future__ import annotations

import io
import sys
from typing import Any

import click

from nnkiln.cli import bench, cache, export, inspect, run, selftest, verify
from nnkiln.errors import Error, Unsupported
from nnkiln.tools.console import grouped, printable


class _Group(click.Group):
    """Turns what a user can correct into a message and exit status 1, with no traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except Unsupported as error:
            heading = (
                [f"{len(error.reasons)} nodes are not supported:"] if error.reasons[1:] else []
            )
            lines = [*heading, *grouped(error.reasons)]
            raise click.ClickException(printable("\n  ".join(lines))) from None
        except Error as error:
            raise click.ClickException(printable(str(error))) from None
        except OSError as error:
            if error.filename is None:
                raise
            raise click.ClickException(f"{error.filename}: {error.strerror}") from None


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="nnkiln")
def main() -> None:
    """Compile ONNX, TFLite, TOSA and NNAPI models to machine code, and run them.

    A MODEL is a file, or hf://owner/repo/file with the hub extra.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may lie outside the terminal's alphabet
        sys.stdout.reconfigure(errors="backslashreplace")


main.add_command(run.run)
main.add_command(inspect.inspect)
main.add_command(bench.bench)
main.add_command(verify.verify)
main.add_command(export.export)
main.add_command(cache.cache)
main.add_command(selftest.selftest)
