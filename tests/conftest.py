import ctypes
import gc
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from envmatch.cli import main
from envmatch.matrix.store import bundled_folder, read_folder
from envmatch.support.snapshot_file import parse_snapshot
from tests.support import real
from tests.support.environments import Environment
from tests.support.index import Index
from tests.support.roots import SNAPSHOT_UNDER_ROOT, Root
from tests.support.simulation import build_driver, machine_variables, without_privileges
from tests.support.systems import LINUX, WINDOWS

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# At its default pace, the collector takes a tenth of the first tier's time.
gc.set_threshold(200_000)

ROOT = Path(__file__).parent.parent
_SMALL_SHM = ("shm-too-small", "warning")
_OF_THIS_MACHINE = (
    "CUDA_HOME",
    "CUDA_PATH",
    "CONDA_PREFIX",
    "VIRTUAL_ENV",
    "GITHUB_STEP_SUMMARY",
    "APPTAINER_CONTAINER",
    "CC",
    "CUDA_DEVICE_ORDER",
    "KUBERNETES_SERVICE_HOST",
    "LD_PRELOAD",
    "NVIDIA_DRIVER_CAPABILITIES",
    "NVIDIA_VISIBLE_DEVICES",
    "SINGULARITY_CONTAINER",
    "SLURM_JOB_ID",
    "TORCH_CUDA_ARCH_LIST",
)


def pytest_addoption(parser):
    parser.addoption("--real", action="store_true", help="also run the second tier")


def pytest_runtest_setup(item):
    for system, is_here in {"linux": LINUX, "posix": not WINDOWS, "windows": WINDOWS}.items():
        if not is_here and (marker := item.get_closest_marker(system)):
            pytest.skip(f"only for {system}: {marker.args[0]}")
    if item.get_closest_marker("real") and not item.config.getoption("--real"):
        pytest.skip("second tier: run with --real")
    if item.get_closest_marker("gpu"):
        try:
            status = ctypes.CDLL("nvcuda.dll" if WINDOWS else "libcuda.so.1").cuInit(0)
        except OSError:
            status = None
        if status != 0:
            pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(autouse=True)
def _apart_from_the_user(request, monkeypatch, tmp_path_factory):
    data = "WIN_PD_OVERRIDE_LOCAL_APPDATA" if WINDOWS else "XDG_DATA_HOME"
    monkeypatch.setenv(data, str(tmp_path_factory.mktemp("data")))
    monkeypatch.setenv("ENVMATCH_DEBUG", "1")
    if not request.node.get_closest_marker("real"):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        # The first tier reaches no index but those on loopback: nothing listens on this port.
        for name in ("HTTPS_PROXY", "https_proxy"):
            monkeypatch.setenv(name, "http://127.0.0.1:9")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    for name in _OF_THIS_MACHINE:
        monkeypatch.delenv(name, raising=False)
    if not request.node.get_closest_marker("gpu"):
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


@pytest.fixture(scope="session")
def matrix():
    return read_folder(bundled_folder())


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def verdicts(self):
        """Without notes, or the warning that a test machine's own small /dev/shm gives."""
        found = [f for f in self.json["findings"] if (f["code"], f["severity"]) != _SMALL_SHM]
        return [f"{f['severity']} {f['code']}" for f in found if f["severity"] != "info"]

    @property
    def pins(self):
        return [f"{p['name']}=={p['version']}" for p in self.json["plan"]["packages"]]


@pytest.fixture
def cli(capsys):
    """Run the command line in this process."""

    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as exit:
            status = exit.code
        return Result(status, *capsys.readouterr())

    return run


@pytest.fixture
def cli_process():
    """Run the command line as a process. Keywords go to subprocess.run."""

    def run(*arguments, **options):
        command = [sys.executable, "-m", "envmatch", *map(str, arguments)]
        options = {"cwd": ROOT, "timeout": 1800, **options}
        done = subprocess.run(command, capture_output=True, encoding="utf-8", **options)
        return Result(done.returncode, done.stdout, done.stderr)

    return run


@pytest.fixture(scope="session")
def driver_folder(tmp_path_factory):
    return build_driver(tmp_path_factory.mktemp("driver"))


@pytest.fixture
def simulate(driver_folder, monkeypatch):
    """Make child processes meet a simulated driver with these GPUs."""

    def select(*gpus, **options):
        for name, value in machine_variables(driver_folder, gpus, **options).items():
            monkeypatch.setenv(name, value)

    return select


@pytest.fixture
def environment(tmp_path):
    return Environment(tmp_path / "env")


@pytest.fixture
def root(tmp_path):
    return Root(tmp_path / "root")


@pytest.fixture
def unprivileged(environment, root):
    def read():
        command = [sys.executable, "-c", SNAPSHOT_UNDER_ROOT, environment.python, root.path]
        text = subprocess.check_output([*without_privileges(), *command], text=True)
        return parse_snapshot(text, "child")

    return read


@pytest.fixture(scope="session")
def real_torch():
    return real.cached_environment(*real.TORCH)


@pytest.fixture(scope="session")
def real_k40m():
    return real.cached_environment(*real.K40M)


@pytest.fixture(scope="session")
def real_cupy():
    return real.cached_environment(*real.CUPY)


@pytest.fixture
def index(tmp_path, monkeypatch):
    """An index on loopback that pip, uv and envmatch take for PyPI."""
    server = Index(tmp_path / "index")
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    variables = {
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_INDEX_URL": server.pypi,
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "PIP_NO_CACHE_DIR": "1",
        "PIP_RETRIES": "0",
        "PIP_RESUME_RETRIES": "0",
        "UV_DEFAULT_INDEX": server.pypi,
        "UV_CACHE_DIR": str(tmp_path / "uv-cache"),
        "UV_NO_CONFIG": "1",
        "UV_HTTP_RETRIES": "0",
        "UV_PYTHON_DOWNLOADS": "never",
        "NO_PROXY": "127.0.0.1",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    yield server
    server.close()
