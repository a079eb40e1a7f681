"""Importing this turns NumPy's crash on a processor too old for it into an error.

NumPy's wheels need x86-64-v2 from release 2.4 on. Other builds may not, so a child process tries.
"""

from __future__ import annotations

import sys

from nnkiln.errors import Unsupported
from nnkiln.system import host
from nnkiln.system.processor import host_processor


def _lacks_x86_64_v2() -> bool:
    try:
        features = host_processor().features
    except Unsupported:  # loading says so, and exporting may still work
        return False
    return "sse2" in features and not {"ssse3", "sse4_1", "sse4_2", "popcnt"} <= features


if "numpy" not in sys.modules and _lacks_x86_64_v2() and host.crashes(lambda: __import__("numpy")):
    raise Unsupported(
        f"the installed NumPy cannot run on this processor ({host_processor().name}), which lacks "
        "x86-64-v2. Install 'numpy<2.4', or give the virtual machine a newer type of CPU"
    )
