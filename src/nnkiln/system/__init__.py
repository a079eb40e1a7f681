"""All that differs between operating systems and processors. No other package asks which it is.

`host` is the module for this system. `native/system.py` is its counterpart for generated code.
"""

import sys

if sys.platform == "win32":
    from nnkiln.system import windows as host
else:
    from nnkiln.system import posix as host

__all__ = ["host"]
