"""Counting n-grams of integer tokens."""

from __future__ import annotations

import numpy as np

from nnkiln import dims
from nnkiln.errors import Unsupported
from nnkiln.frontends.common.indexing import coordinate, flatten
from nnkiln.frontends.common.keys import looked_up
from nnkiln.frontends.onnx.node import OnnxNode, lowering
from nnkiln.ir import build
from nnkiln.ir.graph import Value
from nnkiln.ir.op import require
from nnkiln.ir.types import Array, f32, i64

# Each skip is a pass over the input.
MAX_SKIP = 64


@lowering("TfIdfVectorizer")
def tf_idf(node: OnnxNode) -> Value:
    x, pool = node.input(0), np.array(node.integers("pool_int64s"), i64)
    require(x.rank in (1, 2), f"it takes a vector or a matrix, not {x.type}")
    tokens = build.reshape(build.cast(x, i64), (dims.product(x.shape[:-1]), x.shape[-1]))
    lengths = range(node.integer("min_gram_length"), node.integer("max_gram_length") + 1)
    skips = node.integer("max_skip_count")
    if skips > MAX_SKIP:
        raise Unsupported(f"max_skip_count is {skips}; the limit is {MAX_SKIP}")
    columns = np.array(node.integers("ngram_indexes"), i64)
    require(columns.size > 0 and columns.min() >= 0, "ngram_indexes cannot be empty or negative")
    mode, width = node.choice("mode", "TF", "IDF", "TFIDF"), int(columns.max()) + 1
    weights = np.array(node.reals("weights", ()) or np.ones(columns.size), f32)
    require(weights.size == columns.size, f"{weights.size} weights do not suit the n-grams")
    vocabulary, pool = np.unique(pool, return_inverse=True)
    words = looked_up(tokens, vocabulary, np.arange(vocabulary.size + 1))
    found, count = [], 0
    for length, part in enumerate(np.split(pool, node.integers("ngram_counts")[1:]), 1):
        require(part.size % length == 0, f"{part.size} tokens are not whole {length}-grams")
        grams = part.reshape(part.size // length, length)
        if length in lengths and grams.size:
            numbers = np.append(np.arange(len(grams)) + count, -1)
            for gap in range(1, 2 if length == 1 else skips + 2):
                found.append(_matches(words, vocabulary.size + 1, grams, numbers, gap))
        count += len(grams)
    require(count == columns.size, f"{columns.size} ngram_indexes do not suit {count} n-grams")
    scores = build.full((tokens.shape[0] * width,), 0, f32)
    if found:
        gram = build.concat(found, 1)
        places = coordinate(gram.shape, 0) * width + build.gather(build.constant(columns), gram)
        shares = build.constant(np.ones_like(weights) if mode == "TF" else weights)
        places, updates = (
            flatten(build.where(gram < 0, -1, places)),
            build.gather(shares, flatten(gram)),
        )
        scores = build.scatter(scores, places, updates, "replace" if mode == "IDF" else "add")
    return build.reshape(scores, (*x.shape[:-1], width))


def _matches(words: Value, base: int, grams: Array, numbers: Array, gap: int) -> Value:
    """[row, start]: the number of the n-gram whose words stand `gap` apart there, or the last.

    Words are below `base`. Each step finds a prefix from the shorter one and the next word.
    """
    starts = dims.maximum(words.shape[1] - (grams.shape[1] - 1) * gap, 0)
    prefix, prefixes = build.constant(0, i64), np.zeros(len(grams), i64)
    for index, column in enumerate(grams.T):
        longer, keys = (
            prefix * base + build.slice_axis(words, 1, index * gap, starts),
            prefixes * base + column,
        )
        if index == grams.shape[1] - 1:
            break
        known, prefixes = np.unique(keys, return_inverse=True)
        prefix = looked_up(longer, known, np.arange(known.size + 1))
    return looked_up(longer, keys, numbers)
