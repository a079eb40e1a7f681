"""Fresh interpreters, with a copy of the package that a test may alter."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import nnkiln

_PRELUDE = """
import json, os, sys
from pathlib import Path
import numpy as np
import nnkiln

def report(**facts):
    heavy = ["onnx", "tflite", "flatbuffers", "llvmlite", "nnkiln.ir", "nnkiln.compiler"]
    print(json.dumps({"heavy": [name for name in heavy if name in sys.modules], **facts}))
"""


class Installation:
    """Scripts run in `folder`, with a cache of their own, and end by calling `report`."""

    def __init__(self, folder):
        self.folder = folder
        self.cache = folder / "cache"
        self.package = folder / "site" / "nnkiln"
        shutil.copytree(Path(nnkiln.__file__).parent, self.package, copy_function=shutil.copy)

    def start(self, script, **environment):
        usual = {**os.environ, "PYTHONPATH": str(self.package.parent)}
        usual.pop("PYTHONDONTWRITEBYTECODE", None)
        return subprocess.Popen(
            [sys.executable, "-c", _PRELUDE + textwrap.dedent(script)],
            cwd=self.folder,
            env={**usual, "NNKILN_CACHE_DIR": str(self.cache), **environment},
            stdout=subprocess.PIPE,
            text=True,
        )

    def run(self, script, **environment):
        return finish(self.start(script, **environment))


def finish(process):
    output, _ = process.communicate()
    assert process.returncode == 0
    return json.loads(output)
