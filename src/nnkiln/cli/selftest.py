"""`nnkiln selftest`: whether nnkiln works on this machine."""

from __future__ import annotations

import json
import subprocess
import sys

import click

from nnkiln.tools.console import say


@click.command(short_help="Check that nnkiln works on this machine.")
def selftest() -> None:
    """Check the kernels, a known integer answer, threads, jobs and the cache.

    It prints what a bug report needs. The exit status is 1 if anything fails.
    """
    from nnkiln.tools import selftest as checks

    say(f"software  {checks.software()}")
    passed = []
    # In a process of their own, so that even an instruction that the CPU lacks gets a message.
    command = [sys.executable, "-P", "-m", checks.__name__]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        for name, line in zip(checks.CHECKS, child.stdout or (), strict=False):
            is_right, words = json.loads(line)
            passed.append(is_right)
            say(f"{name:<10}{'' if is_right else 'FAILED: '}{words}")
    if child.returncode and len(passed) < len(checks.CHECKS):
        name = checks.CHECKS[len(passed)]
        say(f"{name:<10}FAILED: the process ended with status {child.returncode}")
    if child.returncode or not all(passed):
        raise click.exceptions.Exit(1)
    say("nnkiln works on this machine")
