import support  # noqa: F401  (sets the environment before any peer is imported)
