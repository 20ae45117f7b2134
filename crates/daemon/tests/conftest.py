import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import Broker, Hook, RtspCamera, Site, make_video

ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="session")
def tool():
    """Finds a program. As in the suite, one that is missing fails if CUDAVISION_MAY_LACK is set."""

    def find(name):
        path = os.environ.get(f"CUDAVISION_{name.upper()}") or shutil.which(name)
        if not path:
            assert name in os.environ.get("CUDAVISION_MAY_LACK", name).split(), f"{name} is missing"
            pytest.skip(f"{name} is missing")
        return path

    return find


@pytest.fixture(scope="session")
def video(tmp_path_factory):
    return make_video(tmp_path_factory.mktemp("video") / "a walk.mp4")


@pytest.fixture(scope="session")
def marker(tmp_path_factory):
    """A detector that finds the red box."""
    path = tmp_path_factory.mktemp("model") / "marker.onnx"
    request = '{"kind": "marker", "names": ["none", "walker"]}'
    subprocess.run([sys.executable, ROOT / "tests/oracle_detect.py", request, path], check=True)
    return path


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    yield site
    site.close()


@pytest.fixture
def rtsp(tool, video, tmp_path):
    server = RtspCamera(tool("mediamtx"), video, tmp_path)
    yield server
    server.stop()


@pytest.fixture
def broker(tool, tmp_path):
    broker = Broker(tool("mosquitto"), tmp_path)
    yield broker
    broker.stop()


@pytest.fixture
def hook():
    hook = Hook()
    yield hook
    hook.stop()
