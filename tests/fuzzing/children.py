"""Running cases in a child process, with limits on its time and memory."""

import faulthandler
import json
import os
import resource
import signal
import sys
import traceback
from pathlib import Path

# For one case. A healthy one takes a few hundredths of a second.
CPU_SECONDS = 10
WALL_SECONDS = 600
_ENDINGS = {signal.SIGPROF: "out of time", signal.SIGALRM: "out of time"}


def supervise(names, prepare, memory):
    """Gives each case's label and outcome. A child that dies is followed by another.

    `prepare(name)` gives a label and a function for the outcome. An exception or a death makes the
    outcome "FAULT ...". A child may add `memory` bytes to its parent's address space.
    """
    while names:
        readable, writable = os.pipe()
        if (child := os.fork()) == 0:
            try:
                _work(names, prepare, memory, os.fdopen(writable, "w"))
            except BaseException:
                traceback.print_exc()
            os._exit(0)
        os.close(writable)
        done, label = 0, None
        with os.fdopen(readable) as reports:
            for line in reports:
                if label is None:
                    label = json.loads(line)
                else:
                    yield label, json.loads(line)
                    done, label = done + 1, None
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if label is not None:
            ending = signal.strsignal(-code) if code < 0 else f"exit status {code}"
            yield label, f"FAULT {_ENDINGS.get(-code, ending)}"
        elif done < len(names):
            sys.exit(f"case {names[done]} could not be made")
        names = names[done + 1 :]


def _work(names, prepare, memory, report):
    """Reports each case before it begins and after it ends, so that a death can be blamed."""
    taken = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (taken + memory,) * 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable(all_threads=False)
    faulthandler.register(signal.SIGPROF, all_threads=False, chain=True)
    for name in names:
        label, attempt = prepare(name)
        print(json.dumps(label), file=report, flush=True)
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        signal.alarm(WALL_SECONDS)
        try:
            outcome = attempt()
        except Exception as error:
            outcome = f"FAULT {type(error).__name__} at {_places(error)}: {str(error)[:200]}"
        print(json.dumps(outcome), file=report, flush=True)


def _places(error):
    frames = [f for f in traceback.extract_tb(error.__traceback__) if "nnkiln" in f.filename]
    return " < ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames[:-6:-1])
