"""The interfaces of other runtimes, so that a program need change only an import, or nothing."""

from nnkiln.compat._finder import install

__all__ = ["install"]
