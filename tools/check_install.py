"""Installs nnkiln as a user would, and runs its main job from another folder.

    python tools/check_install.py [PYTHON...]

By default this takes Python 3.11, 3.12 and 3.13, each from pyenv or else from the path. Each gets
two fresh environments with only the required dependencies. One has the wheel that is built from
the working tree's sdist, and the other the last commit, by its git URL. Building needs the `test`
extra.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VERSIONS = ("3.11", "3.12", "3.13")
MODELS = ("digits.onnx", "digits_int8.tflite")

# Reads the seven, and tells how the model was loaded.
CALL = """
import json, sys, numpy as np, nnkiln
model = nnkiln.load(sys.argv[1])
[info], pixels = model.inputs, np.loadtxt("seven.csv", np.float32, delimiter=",")
if q := info.quantization:
    pixels = nnkiln.quant.quantize(pixels, info.dtype, q.scale, q.zero_point, full_range=True)
digit = model(pixels.reshape(1, *info.shape[1:])).argmax()
is_installed = nnkiln.__file__.startswith(sys.prefix)
print(json.dumps([is_installed, int(digit), model.stats().compiles, "llvmlite" in sys.modules]))
"""


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command} failed:\n{done.stdout}{done.stderr}"
    return done.stdout


def build(folder):
    """The wheel, once it and the sdist are seen to hold what they should."""
    output_of(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT)
    [wheel], [sdist] = folder.glob("*.whl"), folder.glob("*.tar.gz")
    with zipfile.ZipFile(wheel) as archive:
        installed = {name for name in archive.namelist() if ".dist-info/" not in name}
    source = ROOT / "src"
    kept = [
        path for kind in ("py", "css", "mjs", "mts", "typed") for path in source.rglob(f"*.{kind}")
    ]
    odd = installed ^ {str(path.relative_to(source)) for path in kept}
    assert not odd, f"the wheel and the source differ in {odd}"
    with tarfile.open(sdist) as archive:
        odd = {m.name for m in archive if m.size > 100_000 or "/." in m.name or ".pyc" in m.name}
    assert {Path(name).name for name in odd} <= {".gitignore"}, f"the sdist has {odd}"
    return wheel


def run_main_job(environment, folder):
    """With the nnkiln in a virtual environment, in a new folder with a cache of its own."""
    shutil.copytree(ROOT / "examples" / "digits", folder)
    variables = {"NNKILN_CACHE_DIR": str(folder / "cache"), "PATH": ""}

    def run(program, *arguments):
        path = environment / "bin" / program
        return json.loads(output_of(path, *arguments, cwd=folder, env=variables))

    for model in MODELS:
        cold, warm = (run("python", "-c", CALL, model) for _ in range(2))
        assert (cold, warm) == ([True, 7, 1, True], [True, 7, 0, False]), (model, cold, warm)
        real = ["--values", "real"] if model.endswith(".tflite") else []
        result = run("nnkiln", "run", model, "seven.csv", *real, "--json")
        assert result["outputs"]["probabilities"]["top"][0][0]["class"] == 7, result
        assert run("nnkiln", "verify", model, "--target", "host", "--json")["agrees"]
        pinned = [] if real else ["--shape", "pixels=1,1,8,8"]
        result = run("nnkiln", "export", model, *pinned, "--target=cortex-m4", "-o", "c", "--json")
        assert (folder / "c" / "libmodel.a").stat().st_size > result["weight_bytes"] > 0


def find_pythons():
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    for version in VERSIONS:
        name = f"python{version}"
        if found := next(pyenv.glob(f"versions/*/bin/{name}"), None) or shutil.which(name):
            yield found
        else:
            print(f"{name} was not found")


def main(pythons):
    assert pythons, "there is no Python to try"
    with tempfile.TemporaryDirectory() as scratch:
        wheel = build(Path(scratch))
        for python in pythons:
            for source in (wheel, f"git+{ROOT.as_uri()}"):
                with tempfile.TemporaryDirectory() as name:
                    environment = Path(name) / "environment"
                    output_of(python, "-m", "venv", environment)
                    output_of(environment / "bin" / "pip", "install", source)
                    run_main_job(environment, Path(name) / "work")
                print(f"{python} with {source}: ok", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or list(find_pythons()))
