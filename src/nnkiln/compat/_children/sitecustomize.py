"""Python runs this at the start of each process that a program under `nnkiln.compat` starts.

It imports nnkiln only once a runtime is asked for, since most such processes need none.
"""

import importlib.machinery
import importlib.util
import os
import sys

_RUNTIMES = ("ai_edge_litert", "onnxruntime", "tflite_runtime")


class _Waiting:
    def find_spec(
        self, name: str, path: object = None, target: object = None
    ) -> "importlib.machinery.ModuleSpec | None":
        if name not in _RUNTIMES:
            return None
        from nnkiln.compat import install

        install()
        return importlib.util.find_spec(name)


sys.meta_path.insert(0, _Waiting())

# The installation's own module of this name, which this one hides.
_elsewhere = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
if (_hidden := importlib.machinery.PathFinder.find_spec(__name__, _elsewhere)) and _hidden.loader:
    sys.modules[__name__] = importlib.util.module_from_spec(_hidden)
    _hidden.loader.exec_module(sys.modules[__name__])
