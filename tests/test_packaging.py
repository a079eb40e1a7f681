"""The built wheel, with only its required dependencies. tools/check_install.py does more."""

import runpy
import sys
import tomllib
import venv
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from support import ROOT

import nnkiln
from nnkiln import extras

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def link_distributions(requirements, folder):
    """Lends `folder` this environment's copy of each, and of all that they need."""
    for requirement in map(Requirement, requirements):
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
            distribution = metadata.distribution(requirement.name)
            for name in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
                if not (folder / name).exists():
                    (folder / name).symlink_to(distribution.locate_file(name))
            link_distributions(distribution.requires or (), folder)


def test_the_wheel_runs_the_main_job(tmp_path):
    tool = runpy.run_path(str(ROOT / "tools/check_install.py"))
    wheel, environment = tool["build"](tmp_path), tmp_path / "environment"
    venv.create(environment, symlinks=True)
    link_distributions(PROJECT["dependencies"], next(environment.glob("lib/*/site-packages")))
    pip = (sys.executable, "-m", "pip", "--python", environment / "bin/python")
    tool["output_of"](*pip, "install", "--no-index", wheel)
    tool["run_main_job"](environment, tmp_path / "work")


@pytest.mark.parametrize(("package", "extra"), extras.EXTRA_OF.items())
def test_a_missing_extra_names_what_it_would_install(package, extra):
    declared, *_ = map(Requirement, PROJECT["optional-dependencies"][extra])
    with pytest.raises(nnkiln.Unsupported) as caught, extras.needing(package, "this"):
        raise ImportError
    assert str(caught.value) == f"this needs the {extra} extra: pip install {declared.name}"
