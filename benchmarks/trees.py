"""Races tabular models on 1,000 rows and on one, with one thread, outputs checked.

The regressor also meets two tree compilers, once `tree_compilers.py` has filled the folder of
exported models. Running tl2cgen's library needs `pip install tl2cgen`.
"""

import argparse
import ctypes

import numpy as np
from models import EXPORTED

import nnkiln
from nnkiln.system.processor import host_processor
from nnkiln.tools.bench import timing
from nnkiln.tools.bench.racing import enter
from nnkiln.tools.peers import PEERS

NAMES = ["sk_forest", "lightgbm", "xgboost", "sk_boosting", "sk_isolation", "sk_knn", "regressor"]


def compilers(x):
    import tl2cgen

    forest, scores = ctypes.CDLL(EXPORTED / "lleaves.so").forest_root, np.zeros(len(x), x.dtype)
    addresses = [ctypes.c_void_p(array.ctypes.data) for array in (x, scores)]
    predictor = tl2cgen.Predictor(EXPORTED / "tl2cgen.so", nthread=1)
    matrix = tl2cgen.DMatrix(x.astype(np.float64))

    def lleaves():
        scores[:] = 0
        forest(*addresses, 0, len(x))
        return scores

    return {"lleaves": lleaves, "tl2cgen": lambda: predictor.predict(matrix)}


def race(model, x, others, turns):
    entrant = enter(PEERS["onnxruntime"], model, [x], 1)
    assert not entrant.difference.wrong, entrant.difference.amount
    for run in others.values():
        np.testing.assert_allclose(run().ravel(), model(x).ravel(), rtol=1e-4)
    return timing.race({"": lambda: model(x), "ONNX Runtime": entrant.run, **others}, turns)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--target", default="host")
    parser.add_argument("--turns", type=int, default=9)
    options = parser.parse_args()
    print(f"{host_processor().name}\n")
    print("| Model | Peer | 1,000 rows, µs | Speed-up | One row, µs | Speed-up |")
    print("|---|---|--:|--:|--:|--:|")
    for name in options.names:
        model = nnkiln.load(EXPORTED / f"{name}.onnx", target=options.target, cache=False)
        rows = np.load(EXPORTED / f"{name}.npz")["X"]
        races = [
            race(model, x, compilers(x) if name == "regressor" else {}, options.turns)
            for x in (rows, rows[:1])
        ]
        for peer in list(races[0])[1:]:
            cells = (f"{r[''] * 1e6:,.1f} | {r[peer] / r['']:.1f}x" for r in races)
            print(f"| {name} | {peer} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
