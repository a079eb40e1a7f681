"""Writes what generate.c needs: the library `lm`, and its vocabulary.

python examples/export/prepare_decoder.py model.onnx tokenizer.json build
"""

import argparse
import json
from pathlib import Path

import nnkiln


def byte_of_letter():
    """A byte-level tokenizer writes a printable byte as itself, and the rest from U+0100 on."""
    printable = [byte for byte in range(256) if chr(byte).isprintable() and byte != ord(" ")]
    others = [byte for byte in range(256) if byte not in printable]
    return {chr(b): b for b in printable} | {chr(256 + i): b for i, b in enumerate(others)}


def vocabulary(tokenizer):
    """Each token's length and bytes, in the order of their numbers."""
    ids, byte_of = tokenizer["model"]["vocab"], byte_of_letter()
    words = (bytes(byte_of[letter] for letter in word)[:255] for word in sorted(ids, key=ids.get))
    return b"".join(bytes([len(word)]) + word for word in words)


def export(source, folder):
    """One sequence at a time. The program knows the three lengths by the names given here."""
    model = nnkiln.load(source)
    _, heads, _, width = model.outputs[1].shape
    shapes = {info.name: (1, heads, "past", width) for info in model.inputs[2:]}
    shapes |= {"input_ids": (1, "fresh"), "attention_mask": (1, "total")}
    return nnkiln.export(source, folder, name="lm", shapes=shapes)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("model", "tokenizer", "folder"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args()
    export(options.model, options.folder)
    words = vocabulary(json.loads(options.tokenizer.read_bytes()))
    (options.folder / "vocabulary.bin").write_bytes(words)


if __name__ == "__main__":
    main()
