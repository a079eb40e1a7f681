"""One case: making the damaged file, and taking it through a load and a run as a user would."""

import hashlib
import math
import random
import warnings

import numpy as np
from fuzzing import damage, onnx_damage, tflite_damage

import nnkiln
from nnkiln.codegen.module import Module
from nnkiln.errors import InternalError
from nnkiln.primitives import MemoryDesc

# Each reader's ways of damage, and their shares of the cases.
DAMAGE = {
    "onnx": {damage.changed_bytes: 16, onnx_damage.changed_fields: 22},
    "tflite": {damage.changed_bytes: 12, tflite_damage.changed_fields: 12},
    "tosa-text": {damage.changed_bytes: 6, damage.changed_words: 8},
    "tosa-flatbuffer": {damage.changed_bytes: 7, damage.changed_numbers: 5},
    "nnapi": {damage.changed_bytes: 3, damage.changed_nnapi_fields: 5},
    "blob": {damage.changed_bytes: 3},
    "descriptor": {damage.changed_bytes: 1},
}
LARGEST_INPUT = 1 << 22


def draw_case(corpus, name):
    """The reader, the way of damage, the seed and the damaged file that `name` stands for."""
    draw = random.Random(name)
    shares = {(r, way): share for r in corpus for way, share in DAMAGE[r].items()}
    ((reader, way),) = draw.choices(list(shares), shares.values())
    while True:
        seed = draw.choice(draw.choice(corpus[reader]))
        with np.errstate(all="ignore"):
            data = way(seed, draw)
        if data != seed.data:
            return reader, way.__name__, seed, data


def attempt(reader, seed, data):
    """The outcome: "ran", or the name of nnkiln's error. Any other exception is a fault."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        try:
            if reader == "descriptor":
                MemoryDesc.from_bytes(data)
            elif reader == "blob":
                nnkiln.load(seed.feed["source"], cache=False, cache_blob=data)
            else:
                return _load_and_run(seed, data)
        except nnkiln.Error as error:
            if isinstance(error, InternalError):
                raise error.__cause__ from None
            return next(k.__name__ for k in type(error).__mro__ if k.__name__ in nnkiln.__all__)
    raise AssertionError("damage behind a checksum was accepted")


def _load_and_run(seed, data):
    rounding = seed.rounding if data[4:8] == b"TFL3" else None
    model = nnkiln.load(data, cache=False, rounding=rounding, loop_timeout=0.02)
    inputs = {info.name: _input(info, seed.feed.get(info.name)) for info in model.inputs}
    if any(array is None for array in inputs.values()):
        return "loaded, too large to feed"
    model.run(inputs)
    return "ran"


def _input(info, given):
    """The seed's own input, or one as near to it as the damaged model takes."""
    given = np.array([1, 0, 2, 1, 1]) if given is None else np.asarray(given)
    declared = given.shape if info.shape is None else info.shape
    usual = given.shape if given.ndim == len(declared) else [3] * len(declared)
    shape = [n if isinstance(n, int) else other for n, other in zip(declared, usual, strict=True)]
    if math.prod(size or 1 for size in shape) > LARGEST_INPUT or len(shape) > 64:
        return None
    with np.errstate(all="ignore"):
        return np.resize(given, shape).astype(info.dtype)


def reuse_object_code():
    """LLVM is asked once for each distinct text. All before and after it happens in every case."""
    made, make = {}, Module.objects

    def object_code(module):
        key = hashlib.sha256(module.text().encode()).digest()
        if key not in made:
            made[key] = make(module)
        return made[key]

    Module.objects = object_code
