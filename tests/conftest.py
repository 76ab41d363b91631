import os
from pathlib import Path

import pytest
from hypothesis import settings

from hebelnet.backends.devices import driver

os.environ.setdefault("HEBELNET_OFFLINE", "1")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not driver().gpus:
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def shared_data():
    """Finds a folder under $HEBELNET_DATA, or skips the test."""
    root = os.environ.get("HEBELNET_DATA")

    def find(name):
        if not root or not (Path(root) / name).is_dir():
            pytest.skip(f"needs $HEBELNET_DATA/{name}")
        return Path(root) / name

    return find
