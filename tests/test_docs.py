"""The manual's examples run, and its links lead somewhere."""

import os
import re
import shutil
import subprocess
import sys

import manual
import pytest
from support import ROOT, absent, opencl_device

README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("examples/*/README.md")]
# tests/compat/ray_scenarios.py runs this one on a cluster.
RUNNABLE = [page for page in PAGES if page.name != "ray.md" and any(manual.examples(page))]


def name_of(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", RUNNABLE, ids=name_of)
def test_the_examples_run(page, tmp_path):
    found = list(manual.examples(page))
    for needer, tool in (("c", "cc"), ("js", "node")):
        if any(kind == needer for _, kind, *_ in found) and not shutil.which(tool):
            absent(f"{tool} is not installed")
    if any('"opencl"' in code for _, _, code, _ in found):
        opencl_device()
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    own_cache = {"NNKILN_CACHE_DIR": str(tmp_path / "cache")} if page.name == "cache.md" else {}
    command, environment = [sys.executable, manual.__file__, page], os.environ | own_cache
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_only_commands_on_outside_models_are_left_unrun():
    shown = r"```text\n\$ nnkiln (\w+ \S+)"
    unrun = [command for page in PAGES for command in re.findall(shown, page.read_text("utf-8"))]
    assert unrun == ["verify kws_int8.tflite", "verify ic_resnet8_int8.tflite"]


@pytest.mark.parametrize(
    "block",
    [
        "python\nassert False",
        "sh\ncd . && .venv/bin/nnkiln inspect absent.onnx",
        "console\n$ echo one\ntwo",
        "pycon\n>>> 1",
    ],
)
def test_a_wrong_example_fails(block, tmp_path):
    (tmp_path / "page.md").write_text(f"```{block}\n```\n")
    with pytest.raises(AssertionError):
        manual.run(tmp_path / "page.md")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (path, anchor)


def test_the_readme_lists_every_page():
    table = README.read_text("utf-8").partition("## Manual")[2]
    assert [
        page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in table
    ] == []
