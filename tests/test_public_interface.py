"""What is public must keep working in every later release."""

from pathlib import Path

import public_interface


def test_names_signatures_and_flags_are_as_recorded():
    recorded = Path(public_interface.__file__).with_suffix(".txt").read_text().splitlines()
    assert list(public_interface.interface()) == recorded, public_interface.__doc__
