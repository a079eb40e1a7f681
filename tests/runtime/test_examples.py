"""The examples run, and print what they should."""

import runpy
import sys

from support import ROOT, shared


def _output(capsys, monkeypatch, name, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    return capsys.readouterr().out.splitlines()


def test_voice_detection(capsys, monkeypatch):
    command = (capsys, monkeypatch, "voice_detection.py", shared("models/silero/silero_vad.onnx"))
    events = _output(*command, shared("inputs/yes_1000ms.wav"))
    assert [line.split()[-1] for line in events] == ["starts", "ends"]
    assert _output(*command, shared("inputs/silence_1000ms.wav")) == []


def test_asyncio_service(capsys, monkeypatch):
    replies = ["7", "7", "7", "7", "error: send 64 numbers"]
    assert _output(capsys, monkeypatch, "asyncio_service.py") == [str(replies)]


def test_packet_loop(capsys, monkeypatch):
    expected = ["900 bulk packets show a 7", "100 urgent packets show a 7"]
    assert _output(capsys, monkeypatch, "packet_loop.py") == expected
