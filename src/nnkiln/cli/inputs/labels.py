"""Names for classes: one a line, or a JSON list or object."""

from __future__ import annotations

import re
from collections.abc import Collection

from nnkiln.cli.inputs.files import File

_NUMBERED = re.compile(r"(\d+)[\s:,;]+(\S.*)")


def read_labels(file: File, class_counts: Collection[int]) -> list[str]:
    """As many labels as one of `class_counts`."""
    lines = _from_json(file) if file.suffix == ".json" else file.text().rstrip().split("\n")
    lines = [line.strip() for line in lines]
    filled = [line for line in lines if line]
    # An empty line names a class only if the count is wrong without it.
    for candidate in (filled, lines):
        if len(candidate) in class_counts:
            return _without_numbers(candidate)
    if len(filled) - 1 in class_counts:
        file.did(f"left out the first row, {filled[0]!r:.40}: there is one more than classes")
        return _without_numbers(filled[1:])
    if not class_counts:
        raise file.error("no output of the model is a list of scores, so --labels does not apply")
    counts = " or ".join(map(str, sorted(class_counts)))
    advice = "; a background class may need a row at the top" * (len(filled) + 1 in class_counts)
    raise file.error(f"it has {len(filled)} labels, but the model has {counts} classes{advice}")


def _from_json(file: File) -> list[str]:
    content = file.json()
    if isinstance(content, dict):
        content = [content.get(str(index)) for index in range(len(content))]
    if not isinstance(content, list) or not all(isinstance(item, str | int) for item in content):
        raise file.error('labels in JSON are a list of names, or an object like {"0": "cat"}')
    return [str(item) for item in content]


def _without_numbers(lines: list[str]) -> list[str]:
    """Lines such as "2 goldfish", in any order, that between them number every class."""
    matches = [match for line in lines if (match := _NUMBERED.fullmatch(line))]
    names = {int(match[1]): match[2] for match in matches}
    if len(names) == len(lines) and max(names) - min(names) == len(lines) - 1:
        return [names[number] for number in sorted(names)]
    return lines
