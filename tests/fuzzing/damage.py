"""Damage to any bytes, to MLIR text and to a stored NNAPI model.

Each function takes a seed and a `random.Random`, and gives the damaged file.
"""

import json
import re
import struct

SMALL = [0, 0, 1, 1, -1, -1, 2, 3, 4, 5, -2, -7, 8, 33, 64, 255]
LARGE = [1000, 70000, 2**24, 2**31 - 1, -(2**31)]
HUGE = [2**31, 2**32, 2**40, 2**62, 2**63 - 1, -(2**63)]
REALS = [0.0, -1.0, 0.5, 3.0, 1e-45, 1e-38, 1e-9, 1e4, 1e9, 3e38, -3e38, float("inf"), float("nan")]
WORDS = [
    *("", "9" * 30, "1.5", "1e99", "?", "*", "[]", "[[1]]", '"a"', "true", "dense<1>"),
    *("i1", "i8", "i48", "f32", "bf16", "index", "%x0", "%y0", "{", "}", "(", ">"),
]


def integer(draw, bits=64):
    return draw.choice(draw.choice([SMALL, SMALL, LARGE, HUGE if bits == 64 else LARGE]))


def edit_list(items, draw, make):
    """Changes, removes, adds or swaps one item, in place."""
    place = draw.randrange(len(items)) if items else 0
    match draw.randrange(8) if items else 0:
        case 0:
            items.insert(place, make())
        case 1:
            del items[place]
        case 2:
            del items[place:]
        case 3:
            items[0], items[place] = items[place], items[0]
        case _:
            items[place] = make()
    return items


def changed_bytes(seed, draw):
    data = bytearray(seed.data)
    for _ in range(draw.choice([1, 1, 2, 3, 8])):
        place, length = draw.randrange(len(data) or 1), draw.randint(1, 16)
        match draw.randrange(10):
            case 0:
                del data[place:]
            case 1:
                del data[place : place + length]
            case 2:
                data[place:place] = data[draw.randrange(len(data) or 1) :][:length]
            case 3:
                data[place : place + length] = draw.randbytes(length)
            case 4 | 5:
                place -= place % 4
                data[place : place + 4] = struct.pack("<i", integer(draw, 32))
            case 6 | 7 if data:
                data[place] ^= 1 << draw.randrange(8)
            case _:
                data[place : place + 1] = [draw.choice([0, 1, 2, 127, 128, 255])]
    return bytes(data)


def changed_numbers(seed, draw):
    """In a flatbuffer, a small word is a size, a code or a count."""
    words = list(struct.unpack_from(f"<{len(seed.data) // 4}i", seed.data))
    place = draw.choice([i for i, word in enumerate(words) if -2 <= word < 100])
    old, new, everywhere = words[place], integer(draw, 32), draw.random() < 0.3
    words = [new if i == place or (everywhere and w == old) else w for i, w in enumerate(words)]
    return struct.pack(f"<{len(words)}i", *words)


def changed_words(seed, draw):
    text = seed.data.decode()
    pattern, others = draw.choice(
        [
            (r"%\w+|[if]\d+|\d+|[a-z_]+|\S", WORDS),
            (r"(?<![\w%.])-?\d+|(?<=x)\d+(?=x)", [str(integer(draw)), str(integer(draw)), "?"]),
            (r"[if]\d+|index", ["i1", "i4", "i8", "i16", "i32", "i48", "i64", "ui8", "f16", "f32"]),
            (r"\d+x", ["", "0x", "1x1x", "?x"]),
            (r"%\w+", re.findall(r"%\w+", text)),
        ]
    )
    # Sizes and attributes matter more than the many elements of a constant.
    visible = re.sub(r"(?<=dense<)[^>]{40,}", lambda found: " " * len(found[0]), text)
    word = draw.choice(list(re.finditer(pattern, visible)) or [re.search(r"\S", text)])
    if draw.random() < 0.5:  # everywhere, which keeps the types consistent
        new = draw.choice(others)
        return re.sub(
            pattern, lambda found: new if found[0] == word[0] else found[0], text
        ).encode()
    return (text[: word.start()] + draw.choice(others) + text[word.end() :]).encode()


def changed_nnapi_fields(seed, draw):
    end = 16 + struct.unpack_from("<I", seed.data, 12)[0]
    header, constants = json.loads(seed.data[16:end]), bytearray(seed.data[end:])
    graph = draw.choice(header["subgraphs"])
    operand, operation = draw.choice(graph["operands"]), draw.choice(graph["operations"])
    match draw.randrange(10):
        case 0 | 1 | 2:
            edit_list(operand["dimensions"], draw, lambda: integer(draw))
        case 3:
            operand[draw.choice(list(operand))] = draw.choice([integer(draw), None, "a", [0.5]])
        case 4:
            operand["scale"] = draw.choice(REALS)
        case 5:
            operation[0] = draw.randrange(103)
        case 6:
            indices = draw.choice([*operation[1:], graph["inputs"], graph["outputs"]])
            edit_list(indices, draw, lambda: draw.randint(-1, len(graph["operands"])))
        case _ if len(constants) >= 4:  # the parameters are mostly at the end
            place = len(constants) - 4 * draw.randint(1, min(len(constants) // 4, 12))
            code, value = draw.choice(
                [("<i", integer(draw, 32))] * 3 + [("<f", draw.choice(REALS))]
            )
            struct.pack_into(code, constants, place, value)
    if draw.random() < 0.5:  # else a declared shape stops most damage at its first node
        for index in graph["outputs"]:
            if 0 <= index < len(graph["operands"]):
                graph["operands"][index]["dimensions"] = []
    text = json.dumps(header).encode()
    return seed.data[:12] + struct.pack("<I", len(text)) + text + constants
