import gc
import os
import tempfile

import support  # noqa: F401  (sets the environment before any peer is imported)


def pytest_configure(config):
    """Tests, and the processes that they start, never touch the user's own cache."""
    folder = tempfile.TemporaryDirectory(prefix="nnkiln-cache-")
    config.add_cleanup(folder.cleanup)
    os.environ["NNKILN_CACHE_DIR"] = folder.name
    drivers = tempfile.TemporaryDirectory(prefix="nnkiln-pocl-")
    config.add_cleanup(drivers.cleanup)
    os.environ["POCL_CACHE_DIR"] = drivers.name
    # Or PoCL compiles every kernel a second time, at its first launch.
    os.environ["POCL_WORK_GROUP_SPECIALIZATION"] = "0"


def pytest_collection_finish():
    """The modules and the cases live to the end, so the collector need not walk them again."""
    gc.freeze()
