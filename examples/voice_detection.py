"""Finds speech in a recording, 32 ms at a time, as it would in a live stream.

    python examples/voice_detection.py silero_vad.onnx speech.wav

The model is Silero VAD, from the `silero-vad` package. The recording is 16 kHz, 16-bit and mono.
A burst holds the stream's state, so each frame costs one native call; for more streams, open
more bursts on the same model.
"""

import argparse
import wave

import numpy as np

import nnkiln

RATE = 16_000
FRAME = 512
CONTEXT = 64  # samples of the frame before, which the model also reads
THRESHOLD = 0.5


def frames(path):
    with wave.open(path) as file:
        if (file.getframerate(), file.getsampwidth(), file.getnchannels()) != (RATE, 2, 1):
            raise SystemExit(f"{path} is not 16 kHz, 16-bit and mono")
        while len(raw := file.readframes(FRAME)) == 2 * FRAME:
            yield np.frombuffer(raw, "<i2") / 32768


def chances_of_speech(model, stream):
    with model.burst(state={"stateN": "state"}) as burst:
        (window,), chance = burst.inputs["input"], burst.outputs["output"]
        for frame in stream:
            window[:CONTEXT] = window[-CONTEXT:]
            window[CONTEXT:] = frame
            burst.run()
            yield chance.item()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("recording")
    options = parser.parse_args()
    shapes = {"input": (1, CONTEXT + FRAME), "state": (2, 1, 128)}
    model = nnkiln.load(options.model, shapes=shapes, constants={"sr": RATE})
    speaking = False
    for number, chance in enumerate(chances_of_speech(model, frames(options.recording))):
        if (chance > THRESHOLD) != speaking:
            speaking = not speaking
            print(f"{number * FRAME / RATE:.2f} s: speech {'starts' if speaking else 'ends'}")


if __name__ == "__main__":
    main()
