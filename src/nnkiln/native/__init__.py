"""The native runtime, which serves every model.

One image holds all that runs on the caller's thread. The others import from it, and hold what only
jobs or a trace need, so that most programs never compile them.
"""

from nnkiln.codegen.module import Module
from nnkiln.native import (
    entry,
    execution,
    jobs,
    mail,
    pool,
    spares,
    tasks,
    tracing,
    waiting,
    workers,
)
from nnkiln.program.image import Image, link
from nnkiln.targets.instructions import InstructionSet

_IMAGES = {
    "runtime": (pool, execution, spares, entry, tasks),
    "jobs": (waiting, mail, jobs, workers),
    "tracer": (tracing,),
}


def compile_image(name: str, isa: InstructionSet) -> Image:
    module = Module(isa)
    for part in _IMAGES[name]:
        part.library.add_to(module)
    return link(module.objects())
