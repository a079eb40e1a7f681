"""`hf://` sources, with the download replaced so that nothing is fetched."""

import sys
from unittest import mock

import huggingface_hub
import numpy as np
import pytest
from support import ROOT

import nnkiln
from nnkiln.compat import onnxruntime

ADDRESS = "hf://owner/repo/onnx/digits.onnx"


@pytest.fixture
def download(monkeypatch):
    path = str(ROOT / "examples/digits/digits.onnx")
    replacement = mock.create_autospec(huggingface_hub.hf_hub_download, return_value=path)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", replacement)
    return replacement


def test_a_model_comes_from_the_hub(download):
    pixels = np.loadtxt(ROOT / "examples/digits/seven.csv", np.float32, delimiter=",")
    assert nnkiln.load(ADDRESS)(pixels[None, None]).argmax() == 7
    download.assert_called_once_with("owner/repo", "onnx/digits.onnx")
    assert onnxruntime.InferenceSession(ADDRESS).get_inputs()[0].name == "pixels"


@pytest.mark.parametrize("address", ["hf://", "hf://owner/file.onnx", "hf://owner//file.onnx"])
def test_a_malformed_address_fetches_nothing(download, address):
    with pytest.raises(nnkiln.InvalidInput, match="hf://owner/repo/file"):
        nnkiln.load(address)
    download.assert_not_called()


@pytest.mark.parametrize(
    "kind", ["EntryNotFoundError", "LocalEntryNotFoundError", "HFValidationError"]
)
def test_a_failed_download_names_the_address(download, kind):
    download.side_effect = getattr(huggingface_hub.errors, kind)("the cause")
    with pytest.raises(nnkiln.InvalidModel, match=f"cannot fetch {ADDRESS}: the cause"):
        nnkiln.load(ADDRESS)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(nnkiln.Unsupported, match="hub extra: pip install huggingface_hub"):
        nnkiln.load(ADDRESS)
