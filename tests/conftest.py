import os
import tempfile

import support  # noqa: F401  (sets the environment before any peer is imported)


def pytest_configure(config):
    """Tests, and the processes that they start, never touch the user's own cache."""
    folder = tempfile.TemporaryDirectory(prefix="nnkiln-cache-")
    config.add_cleanup(folder.cleanup)
    os.environ["NNKILN_CACHE_DIR"] = folder.name
