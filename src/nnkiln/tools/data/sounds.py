"""Recordings as a model's input: whole, or cut into frames."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from nnkiln import TensorInfo
from nnkiln.runtime.core.buffers import Array
from nnkiln.tools.data.arrays import Decoded, OnDisk
from nnkiln.tools.data.files import File

SUFFIXES = (".wav", ".flac", ".ogg", ".opus", ".mp3", ".aiff")
# What models call the input or the metadata that holds the samples in a second.
RATE_NAMES = ("rate", "sample_rate", "samplerate", "sampling_rate", "sr")
_SAMPLES_AT_A_TIME = 1 << 18
_FULL_SCALE = 1 << 15
_MOST_CHANNELS = 8


@contextmanager
def _opened(file: File) -> Iterator[Any]:
    import soundfile  # only recordings should wait for it

    try:
        with file.path.open("rb") as stream, soundfile.SoundFile(stream) as sound:
            yield sound
    except soundfile.LibsndfileError as error:
        raise file.error(f"cannot read it as a recording: {error.error_string}") from None


def rate_of(file: File) -> int:
    with _opened(file) as sound:
        return int(sound.samplerate)


def read_sound(file: File, info: TensorInfo) -> Array | OnDisk:
    """An array that suits the input; or a stack of them, if the recording has several frames."""
    hints = file.hints
    with _opened(file) as sound:
        if hints.rate not in (None, sound.samplerate):
            raise file.error(
                f"it is sampled at {sound.samplerate:,} Hz, but the model takes {hints.rate:,} Hz; "
                "resample it first"
            )
        if not sound.frames:
            raise file.error("it holds no sound")
        if hints.channel not in (None, "mean", *map(str, range(1, sound.channels + 1))):
            raise file.error(
                f"--channel {hints.channel} is not mean, nor one of its {sound.channels}"
            )
        sizes, time = _layout(file, info, 1 if hints.channel else sound.channels)
        frame = _frame_length(file, info, time) or sound.frames
        unchecked = "" if hints.rate else "; --rate HZ checks that against the model's"
        file.did(f"read {sound.frames:,} samples at {sound.samplerate:,} Hz{unchecked}")
        if missing := -sound.frames % frame:
            file.did(f"filled its last frame with {missing:,} samples of silence")
        decoded, past = Decoded(file), None
        step = max(_SAMPLES_AT_A_TIME // (frame + hints.context), 1) * frame
        while len(block := sound.read(step, "float32", always_2d=True)):
            block = _in_type(file, _chosen_channel(block, hints.channel), info)
            past = np.zeros((hints.context, block.shape[1]), block.dtype) if past is None else past
            block = np.concatenate([past, np.pad(block, [(0, -len(block) % frame), (0, 0)])])
            past = block[len(block) - hints.context :]
            windows = np.lib.stride_tricks.sliding_window_view(block, frame + hints.context, 0)[
                ::frame
            ]
            decoded.append(np.moveaxis(windows.reshape(len(windows), *sizes, -1), -1, time + 1))
    frames = decoded.array()
    return frames[:][0] if frames.shape[0] == 1 else frames


def _layout(file: File, info: TensorInfo, channels: int) -> tuple[list[int], int]:
    """The input's sizes but for its axis of time, and that axis: the longest, or the last open."""
    shape = info.shape if info.shape is not None else (1, "time")
    if not shape:
        raise file.misuse(f"input {info.name!r} is one number, and cannot take a recording")
    lengths = [size if isinstance(size, int) else math.inf for size in shape]
    if isinstance(shape[0], str) and max(lengths[1:], default=0) > _MOST_CHANNELS:
        lengths[0] = 1  # a batch
    time = max(reversed(range(len(shape))), key=lengths.__getitem__)
    others = [*shape[:time], *shape[time + 1 :]]
    sizes = [size if isinstance(size, int) else 1 for size in others]
    free = [axis for axis, size in enumerate(others) if axis and isinstance(size, str)]
    if free and np.prod(sizes) == 1:
        sizes[free[-1]] = channels
    if (wanted := int(np.prod(sizes))) != channels:
        advice = "pick one with --channel N, or mix them with --channel mean"
        advice = advice if wanted == 1 else "perhaps it takes features, and not samples"
        raise file.error(
            f"it has {channels} channel{'s' * (channels != 1)}, but input {info.name!r} is {info}, "
            f"which has {wanted}; {advice}"
        )
    return sizes, time


def _frame_length(file: File, info: TensorInfo, time: int) -> int | None:
    frame, context = file.hints.frame, file.hints.context
    if info.shape is None or not isinstance(fixed := info.shape[time], int):
        return frame
    if frame not in (None, fixed - context) or fixed <= context:
        raise file.misuse(
            f"input {info.name!r} takes {fixed} samples, which --frame and --context must add up to"
        )
    return fixed - context


def _chosen_channel(block: Array, choice: str | None) -> Array:
    if choice == "mean":
        return np.asarray(block.mean(1, keepdims=True))
    return block if choice is None else block[:, [int(choice) - 1]]


def _in_type(file: File, block: Array, info: TensorInfo) -> Array:
    """From −1 to 1, or as 16-bit samples for an input of plain integers."""
    is_integer = info.dtype.kind != "f" and info.quantization is None
    if not is_integer and file.hints.values != "stored":
        return block
    steps: Array = np.rint(block * _FULL_SCALE).clip(-_FULL_SCALE, _FULL_SCALE - 1)
    return steps.astype(np.float32 if info.dtype.kind == "f" else np.int16)
