name: tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  ORT_DISABLE_TELEMETRY: "1"

jobs:
  runtime:
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, windows-latest]
        python: ["3.11", "3.15"]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install ".[images]" hypothesis psutil pytest pytest-xdist
      - run: nnkiln selftest
      - run: python -m pytest -n auto tests/runtime tests/loading tests/released tests/system/test_layer.py
        env:
          CI: "" # the outside models are absent here, and their tests skip
