"""The TOSA front end.

`text` and `flatbuffer` turn a file into the plain records of `model`, `translation` walks them,
and `lowerings` gives each operator its meaning without knowing about files.
"""

from nnkiln.frontends.tosa.reader import TosaReader

__all__ = ["TosaReader"]
