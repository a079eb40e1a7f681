"""The flags with which a user says what a file cannot."""

from __future__ import annotations

import codecs
import math

import click

from nnkiln.cli.options import flag_group
from nnkiln.tools.data.files import Hints


def _numbers(text: str) -> tuple[float, ...]:
    numbers = tuple(map(float, text.strip("[]()").split(",")))
    if not all(map(math.isfinite, numbers)):
        raise ValueError(f"{text!r} is not finite")
    return numbers


def _range(text: str) -> tuple[float, ...]:
    ends = _numbers(text)
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise ValueError(f"{text!r} is not a lower and a higher number, such as 0,255")
    return ends


def _headings(text: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in text.split(","))


def _character(text: str) -> str:
    character = {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
    if len(character) != 1 or character in '"\r\n':
        raise ValueError(f"{text!r} is not one character, 'tab' or 'space'")
    return character


def _encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise ValueError(f"{name!r} is not a text encoding") from None
    return codecs.lookup(name).name


hint_flags = flag_group(
    "hints",
    Hints,
    {
        "--values": {
            "type": click.Choice(["real", "stored"]),
            "help": "For a quantised input: quantise the file's numbers, or take them as they are.",
        },
        "--mean": {
            "type": _numbers,
            "metavar": "M[,M,M]",
            "help": "Subtract this from pixels: 127.5, or fractions such as 0.485,0.456,0.406.",
        },
        "--std": {
            "type": _numbers,
            "metavar": "S[,S,S]",
            "help": "Then divide by this, in the same unit.  [default: 255]",
        },
        "--resize": {
            "type": click.Choice(["crop", "stretch"]),
            "help": "How an image gets the input's proportions.  [default: crop]",
        },
        "--layout": {
            "type": click.Choice(["nchw", "nhwc"], case_sensitive=False),
            "help": "Where the channels are, if the input's shape does not tell.",
        },
        "--channels": {
            "type": click.Choice(["rgb", "bgr"], case_sensitive=False),
            "help": "The order of an image's colours.  [default: rgb]",
        },
        "--pixel-range": {
            "type": _range,
            "metavar": "LOW,HIGH",
            "help": "The range of grey pixels that are signed, floats or deeper than 8 bits.",
        },
        "--separator": {"type": _character, "metavar": "CHAR", "help": "What divides CSV cells."},
        "--decimal": {
            "type": click.Choice(["point", "comma"]),
            "help": "The decimal mark in a CSV file.",
        },
        "--skip-rows": {
            "type": click.IntRange(min=0),
            "metavar": "N",
            "help": "The number of lines above a CSV file's data.",
        },
        "--skip-empty-rows": {
            "is_flag": True,
            "help": "Take the empty rows among a CSV file's data for spacing, not for samples.",
        },
        "--drop-column": {
            "multiple": True,
            "metavar": "N|NAME",
            "help": "Leave out a CSV column: 1 is the first, -1 the last.",
        },
        "--columns": {
            "type": _headings,
            "metavar": "NAME,...|file|numbered",
            "help": "The CSV columns in the model's order; or the file's order, or their numbers'.",
        },
        "--rate": {
            "type": click.IntRange(min=1),
            "metavar": "HZ",
            "help": "The sample rate that the model takes; a recording at another is refused.",
        },
        "--channel": {"metavar": "N|mean", "help": "One channel of a recording, or their mean."},
        "--frame": {
            "type": click.IntRange(min=1, max=1 << 26),
            "metavar": "N",
            "help": "Give the model N new samples of a recording in each run.",
        },
        "--context": {
            "type": click.IntRange(min=0, max=1 << 26),
            "metavar": "N",
            "help": "And the N samples before those.  [default: 0]",
        },
        "--encoding": {
            "type": _encoding,
            "metavar": "NAME",
            "help": "The encoding of text files that are not Unicode, such as cp1252.",
        },
    },
)
