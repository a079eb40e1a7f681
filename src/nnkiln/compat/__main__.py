"""`python -m nnkiln.compat`: runs an unchanged program, with nnkiln for its runtime."""

from __future__ import annotations

import os
import runpy
import sys

from nnkiln.compat import install

_USAGE = "usage: python -m nnkiln.compat (SCRIPT | -m MODULE) [ARGUMENT]..."


def _main(arguments: list[str]) -> None:
    if arguments[:1] in (["-h"], ["--help"]):
        print(f"{_USAGE}\n\nRuns it with nnkiln as onnxruntime, tflite_runtime and ai_edge_litert.")
        return
    is_module = arguments[:1] == ["-m"]
    if len(arguments) <= is_module or arguments[is_module].startswith("-"):
        print(_USAGE, file=sys.stderr)
        sys.exit(2)
    if not is_module and not os.path.exists(arguments[0]):
        print(f"nnkiln.compat: there is no file {arguments[0]!r}", file=sys.stderr)
        sys.exit(2)
    install()
    for_children = os.path.join(os.path.dirname(__file__), "_children")
    paths = filter(None, [for_children, os.environ.get("PYTHONPATH")])
    os.environ["PYTHONPATH"] = os.pathsep.join(paths)
    sys.argv = arguments[is_module:]
    if is_module:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        return
    if not sys.flags.safe_path:  # as Python does, in place of the working directory
        sys.path[0] = os.path.dirname(os.path.realpath(sys.argv[0]))
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    _main(sys.argv[1:])
