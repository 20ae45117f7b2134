import ctypes

import pytest


@pytest.fixture(scope="session")
def driver():
    """The CUDA driver, real or the stand-in, if it has a GPU."""
    try:
        library = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    return library if library.cuInit(0) == 0 else None


@pytest.fixture(scope="session")
def device(driver):
    return 0 if driver else None
