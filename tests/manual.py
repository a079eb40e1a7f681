"""Runs the examples of one page, in order and in the current folder.

python tests/manual.py docs/python.md
"""

import re
import shlex
import subprocess
import sys
from pathlib import Path

_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
_OURS = re.compile(r"(?:^|&& )(?:\S*/)?(nnkiln .*)", re.MULTILINE)
_TRANSCRIPT = re.compile(r"^\$ (.*)\n((?:[^$].*\n)*)", re.MULTILINE)
_READERS = {
    "c": "cc -std=c11 -Wall -Werror -Ibuild -fsyntax-only -xc -",
    "js": "node --input-type=module",
}


def examples(page):
    """Gives the line, the kind, the code, and what it prints if the page shows that."""
    text = page.read_text(encoding="utf-8")
    for block in _BLOCK.finditer(text):
        line, (kind, code) = text.count("\n", 0, block.start(2)), block.groups()
        if kind in ("python", "c", "js"):
            yield line, kind, code, None
        elif kind == "sh":
            yield from ((line, "sh", command, None) for command in _OURS.findall(code))
        elif kind == "console":
            yield from ((line, "sh", *pair) for pair in _TRANSCRIPT.findall(code))
        else:
            assert kind == "text", f"{page}:{line}: what kind of block is {kind!r}?"


def shell(command, stdin=None):
    """The exit status and all the output. nnkiln runs in this process, to save its imports."""
    program, *arguments = shlex.split(command, comments=True)
    if program != "nnkiln":
        streams = {"input": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run(command, shell=True, text=True, **streams)
        return done.returncode, done.stdout
    from click.testing import CliRunner

    from nnkiln.cli import main

    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    return result.exit_code, result.output


def words(text):
    """Figures vary with the machine."""
    return re.sub(r"\d[\d,.]*", "0", text).split()


def run(page):
    variables = {"__name__": "__main__"}
    for line, kind, code, shown in examples(page):
        if kind == "python":
            exec(compile("\n" * line + code, page, "exec"), variables)
            continue
        status, output = shell(_READERS[kind], code) if kind in _READERS else shell(code)
        as_shown = shown is None or words(shown) == words(output)
        assert status == 0 and as_shown, f"{page}:{line}: {code}\ngave {status}:\n{output}"


if __name__ == "__main__":
    run(Path(sys.argv[1]))
