"""Trains a LightGBM regressor, and compiles it with lleaves and tl2cgen, for `trees.py`.

    python tree_compilers.py FOLDER

lleaves needs an older llvmlite than nnkiln does, so run this in an environment of its own:

    pip install lleaves "llvmlite<0.44" tl2cgen lightgbm scikit-learn onnxmltools
"""

import subprocess
import sys
from pathlib import Path

import lightgbm
import lleaves
import numpy as np
import onnxmltools
import tl2cgen
import treelite
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn.datasets import make_friedman1


def main(folder):
    x, y = make_friedman1(11_000, 30, noise=1, random_state=0)
    x = x.astype(np.float32)
    fitted = lightgbm.LGBMRegressor(n_estimators=300, n_jobs=1, verbose=-1).fit(x[1000:], y[1000:])
    types = [("X", FloatTensorType([None, 30]))]
    converted = onnxmltools.convert_lightgbm(fitted, initial_types=types)
    (folder / "regressor.onnx").write_bytes(converted.SerializeToString())
    np.savez(folder / "regressor.npz", X=x[:1000])
    text, code = folder / "regressor.txt", folder / "lleaves.o"
    fitted.booster_.save_model(text)
    code.unlink(missing_ok=True)
    lleaves.Model(str(text)).compile(cache=str(code), use_fp64=False)
    subprocess.run(["gcc", "-shared", code, "-o", folder / "lleaves.so"], check=True)
    trees = treelite.frontend.load_lightgbm_model(text)
    tl2cgen.export_lib(trees, "gcc", folder / "tl2cgen.so", params={"quantize": 1})


if __name__ == "__main__":
    main(Path(sys.argv[1]))
