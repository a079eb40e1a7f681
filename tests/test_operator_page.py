"""docs/operators.md against the front ends' tables."""

import runpy

from support import ROOT

TOOL = "tools/write_operator_table.py"


def test_the_page_is_current():
    tool = runpy.run_path(str(ROOT / TOOL))
    page = tool["PAGE"].read_text(encoding="utf-8")
    assert page == tool["updated"](page), f"run {TOOL}"
