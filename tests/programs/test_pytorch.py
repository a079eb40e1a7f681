"""PyTorch's models, against eager PyTorch. See `.ci/programs`."""

import subprocess
import sys

import pytest
import torch
from torch import nn

import nnkiln
from nnkiln.compat import _torch


@pytest.fixture(autouse=True)
def inference():
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad():
        yield


@pytest.fixture
def loaded(monkeypatch):
    """The models that the backend loads."""
    models, load = [], nnkiln.load

    def recording(*arguments, **options):
        models.append(load(*arguments, **options))
        return models[-1]

    monkeypatch.setattr(_torch.nnkiln, "load", recording)
    return models


def small_net():
    layers = [nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(36, 3)]
    return nn.Sequential(*layers).eval()


def test_load_takes_an_exported_program_with_open_sizes():
    net, batch = small_net(), torch.export.Dim("batch")
    program = torch.export.export(net, (torch.randn(2, 2, 5, 5),), dynamic_shapes=({0: batch},))
    model = nnkiln.load(program)
    for x in (torch.randn(1, 2, 5, 5), torch.randn(7, 2, 5, 5)):
        torch.testing.assert_close(torch.from_numpy(model(x)), net(x))
    assert nnkiln.load(program).stats().compiles == 0


def test_one_model_serves_dynamic_sizes(loaded):
    def scaled(x, y):
        return (x @ y.T).softmax(-1) * x.shape[0], x.argmax(1)

    compiled = torch.compile(scaled, backend="nnkiln", dynamic=True)
    for rows in (3, 9, 20):
        x, y = torch.randn(rows, 6), torch.randn(6, 5).T
        torch.testing.assert_close(compiled(x, y), scaled(x, y))
    assert len(loaded) == 1 and loaded[0].stats().runs == 3


def test_a_number_that_changes_is_followed():
    compiled, x = torch.compile(lambda x, n: x[:n] * n, backend="nnkiln"), torch.randn(9)
    for count in (2, 3, 5, 3):
        torch.testing.assert_close(compiled(x, count), x[:count] * count)


@pytest.mark.parametrize(
    "change",
    [
        lambda net: net[0].weight.data.mul_(2),
        lambda net: net[1].running_mean.numpy().fill(1),
        lambda net: setattr(net[4].bias, "data", torch.ones(3)),
        lambda net: net.load_state_dict(small_net().state_dict(), assign=True),
    ],
)
def test_changed_weights_give_no_stale_answer(change, loaded):
    net, x = small_net(), torch.randn(2, 2, 5, 5)
    compiled = torch.compile(net, backend="nnkiln")
    before = compiled(x)
    torch.testing.assert_close(before, net(x))
    assert len(loaded[0].inputs) == 1
    change(net)
    assert not torch.allclose(net(x), before)
    torch.testing.assert_close(compiled(x), net(x))
    net[4].weight.data.neg_()
    torch.testing.assert_close(compiled(x), net(x))
    assert len(loaded) == 2


def test_two_instances_of_a_class_keep_their_own_weights():
    nets, x = [nn.Linear(4, 4), nn.Linear(4, 4)], torch.randn(1, 4)
    compiled = [torch.compile(nn.Sequential(net), backend="nnkiln") for net in nets]
    for which in (0, 1, 0):
        torch.testing.assert_close(compiled[which](x), nets[which](x))


def test_an_lstm_runs_compiled(loaded):
    cells, x = nn.LSTM(4, 8).eval(), torch.randn(6, 2, 4)
    with torch._dynamo.config.patch(allow_rnn=True):
        torch.testing.assert_close(torch.compile(lambda x: cells(x), backend="nnkiln")(x), cells(x))
    assert loaded[0].stats().runs == 1


def test_what_is_not_inference_is_refused():
    net, x = small_net(), torch.randn(2, 2, 5, 5)
    compiled = torch.compile(net, backend="nnkiln")
    compiled(x)
    with torch.enable_grad(), pytest.raises(nnkiln.Unsupported, match="needs gradients"):
        compiled(x)
    with pytest.raises(nnkiln.Unsupported, match="in place"):
        torch.compile(net.train(), backend="nnkiln")(x)
    with pytest.raises(nnkiln.Unsupported, match="in place"):
        torch.compile(lambda x: x.add_(1) * 2, backend="nnkiln")(x)
    with pytest.raises(nnkiln.Unsupported, match="bfloat16"):
        torch.compile(lambda x: x * 2, backend="nnkiln")(x.bfloat16())


def test_importing_nnkiln_leaves_torch_alone():
    program = "import sys, nnkiln, nnkiln.compat; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
