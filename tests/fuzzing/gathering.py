"""A pytest plugin that saves the first small model of each test, and then skips the test.

The cases in `seeds` are mostly single standard operators. This adds all that the other tests build:
control flow, variables, quantised and classical models, and other domains.
"""

import hashlib
from pathlib import Path

import pytest
from fuzzing.seeds import LARGEST, reader_of
from nnapi import corpus

from nnkiln.frontends.nnapi.reader import NnapiReader
from nnkiln.frontends.onnx import OnnxReader
from nnkiln.frontends.tflite import TfliteReader
from nnkiln.frontends.tosa import TosaReader


def pytest_addoption(parser):
    parser.addoption("--gather", type=Path, required=True, help="the folder for the models")


def pytest_configure(config):
    """Android's cases, of which one test runs many."""
    folder = config.getoption("--gather")
    folder.mkdir(exist_ok=True)
    for case in corpus.sample(corpus.read(), 4):
        if len(data := corpus.build(case).to_bytes()) <= LARGEST:
            (folder / f"{case['name']}.nnapi").write_bytes(data)


@pytest.fixture(autouse=True)
def _save_the_first_model(request, monkeypatch):
    folder = request.config.getoption("--gather")
    for reader in (NnapiReader, OnnxReader, TfliteReader, TosaReader):

        def save(self, data, *arguments, read=reader.__init__, **options):
            if len(data) <= LARGEST:
                read(self, data, *arguments, **options)
                name = f"{request.node.originalname}-{hashlib.sha256(data).hexdigest()[:8]}"
                (folder / f"{name}.{reader_of(data)}").write_bytes(data)
            pytest.skip("gathered")

        monkeypatch.setattr(reader, "__init__", save)
