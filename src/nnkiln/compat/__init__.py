"""The interfaces of other runtimes, so that a program need change only an import."""
