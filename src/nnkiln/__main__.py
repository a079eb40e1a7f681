"""`python -m nnkiln`."""

from nnkiln.cli import main

main(prog_name="nnkiln")
