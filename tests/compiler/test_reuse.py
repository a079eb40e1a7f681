"""A kernel that serves several layers is the one that each would have had written for it."""

import numpy as np
import pytest
from graphs import RUNNABLE, check, network, random_array

from nnkiln.codegen.module import Module
from nnkiln.compiler.emit import reuse
from nnkiln.compiler.pipeline import assemble
from nnkiln.ir import build

CHANNELS = (16, 32, 48, 64, 128, 130, 256)
OPEN = {"picture": {(0, 1): "h", (0, 2): "w"}, "signal": {(0, 1): "t"}, "fixed": {}}


def layers(seed, count):
    """Convolutions of all widths and windows, between joins, transposes and scalings."""

    def function(x):
        random, space = np.random.default_rng(seed), x.rank - 2
        for _ in range(count):
            taps, outputs = int(random.choice([1, 3])), int(random.choice(CHANNELS))
            shape = (*[taps] * space, x.shape[-1], outputs)
            weights = random_array(random, shape, "float32") / np.float32(taps**space * shape[-2])
            border = (0, *[taps // 2] * space, 0)
            x = build.conv(
                build.pad(x, border, border, float(random.choice([0, 1]))),
                build.constant(weights),
                strides=(int(random.choice([1, 1, 2])),) * space,
                dilations=(1,) * space,
            )
            match random.integers(5):
                case 0:
                    x = x * build.apply("sigmoid", x)
                case 1:
                    x = build.concat([x, -x, x], x.rank - 1)
                case 2:
                    x = x + random_array(random, (random.choice([1, outputs]),), "float32")
        return build.transpose(x, (0, x.rank - 1, *range(1, x.rank - 1)))

    return function


def sample(kind):
    shape = (1, 37, 32) if kind == "signal" else (1, 13, 18, 32)
    return random_array(np.random.default_rng(0), shape, "float32")


@pytest.mark.parametrize("target", RUNNABLE, ids=lambda target: target.name)
@pytest.mark.parametrize("kind", OPEN)
def test_reuse_changes_nothing(kind, target, monkeypatch):
    def assembled():
        return assemble(network(layers(1, 24), [sample(kind)], OPEN[kind]), target)[0]

    reusing = assembled()
    monkeypatch.setattr(reuse, "_likeness", lambda *_: [object()])
    writing = assembled()
    assert reusing.module.text() == writing.module.text()
    assert reusing.kernels == writing.kernels
    assert np.array_equal(reusing.weights.joined(), writing.weights.joined())


@pytest.mark.parametrize("kind", ["picture", "signal"])
def test_shared_kernels_give_each_layer_its_own_result(kind):
    check(layers(2, 12), [sample(kind)], RUNNABLE[-1], OPEN[kind])


def test_few_kernels_of_an_open_picture_are_written_in_vain(monkeypatch):
    names, share = [], Module.share

    def noted(module, stem, function):
        names.append(share(module, stem, function))
        return names[-1]

    monkeypatch.setattr(Module, "share", noted)
    assembly, _ = assemble(
        network(layers(3, 40), [sample("picture")], OPEN["picture"]), RUNNABLE[-1]
    )
    assert len(names) <= 1.1 * len(set(names)) < len(assembly.kernels)
