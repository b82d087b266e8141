"""The tests run on the GPU if there is one, and otherwise on the simulator."""

import os
import tempfile

import pytest
import torch

# Some tests compare the GPU with its simulation.
CAPABILITY = torch.cuda.get_device_capability() if torch.cuda.is_available() else (9, 0)
os.environ.setdefault("FP8ATTN_SIMULATE", "sm_{}{}a".format(*CAPABILITY))
# The tests run in one process for each core.
torch.set_num_threads(1)


def pytest_configure(config):
    """Workers inherit one fresh kernel cache, so that a run compiles each kernel once."""
    if not hasattr(config, "workerinput"):
        cache = tempfile.TemporaryDirectory(prefix="fp8attn-")
        config.add_cleanup(cache.cleanup)
        os.environ["FP8ATTN_CACHE_DIR"] = cache.name


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
