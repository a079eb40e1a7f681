"""Races `torch.compile(backend="nnkiln")` with eager PyTorch and its default compiler.

All have one thread, and run under `torch.no_grad()`. Outputs are checked.
"""

import argparse
import copy

import numpy as np
import torch
from torch import nn

import nnkiln
from nnkiln.system.processor import host_processor
from nnkiln.tools.bench import timing


def perceptron(width=128):
    hidden = [nn.Linear(64, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()]
    return nn.Sequential(*hidden, nn.Linear(width, 10)), torch.randn(1, 64)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cells, self.head = nn.LSTM(64, 128, 2, batch_first=True), nn.Linear(128, 10)

    def forward(self, x):
        return self.head(self.cells(x)[0][:, -1])


def normalised(inputs, outputs, size, stride):
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class Residual(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.body = nn.Sequential(
            normalised(inputs, outputs, 3, stride), nn.ReLU(), normalised(outputs, outputs, 3, 1)
        )
        self.skip = nn.Identity() if stride == 1 else normalised(inputs, outputs, 1, stride)

    def forward(self, x):
        return torch.relu(self.body(x) + self.skip(x))


def resnet18():
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem = [normalised(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)]
    return nn.Sequential(*stem, *map(Residual, widths, widths[1:]), *head), torch.randn(
        1, 3, 224, 224
    )


NETS = {
    "perceptron": perceptron,
    "wide_perceptron": lambda: perceptron(2048),
    "lstm": lambda: (Recurrent(), torch.randn(1, 50, 64)),
    "resnet18": resnet18,
}


def race(net, x, turns):
    torch.compiler.reset()
    model = nnkiln.load(torch.export.export(net, (x,)))
    runners = {
        "ours": torch.compile(net, backend="nnkiln"),
        "eager": net,
        "default": torch.compile(copy.deepcopy(net)),
        "loaded": lambda x: torch.from_numpy(model(x.numpy())),
    }
    expected = net(x).numpy()
    for run in runners.values():
        np.testing.assert_allclose(np.asarray(run(x)), expected, atol=1e-4 * np.abs(expected).max())
    return timing.race({name: lambda run=run: run(x) for name, run in runners.items()}, turns)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(NETS))
    parser.add_argument("--turns", type=int, default=15)
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch._dynamo.config.allow_rnn = True
    print(f"{host_processor().name}, PyTorch {torch.__version__}\n")
    print(
        "| Model | `torch.compile`, µs | Over eager | Over the default | `load`, µs | Over eager |"
    )
    print("|---|--:|--:|--:|--:|--:|")
    for name in options.names:
        net, x = NETS[name]()
        with torch.no_grad():
            ours, eager, default, loaded = race(net.eval(), x, options.turns).values()
        print(
            f"| {name} | {ours * 1e6:,.0f} | {eager / ours:.2f} | {default / ours:.2f} "
            f"| {loaded * 1e6:,.0f} | {eager / loaded:.2f} |"
        )


if __name__ == "__main__":
    main()
