"""Real wheels, installed by envmatch or as people do, on a simulated driver."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.stack.cases import NO_VARIANT_INDEX
from tests.support import real

pytestmark = pytest.mark.real
OPEN = "import ctypes; ctypes.CDLL({!r})"


@pytest.fixture
def python(tmp_path, monkeypatch):
    """An empty environment without pip, in which uv installs."""
    monkeypatch.setenv("PATH", f"{Path(find_uv_bin()).parent}{os.pathsep}{os.environ['PATH']}")
    real.run("uv", "venv", "--python", real.find_python("3.12"), str(tmp_path / "env"))
    yield str(tmp_path / "env/bin/python")
    shutil.rmtree(tmp_path / "env")


def add(python, *requirements):
    real.run("uv", "pip", "install", "--python", python, *requirements)


@pytest.fixture
def envmatch(cli_process, python, monkeypatch):
    def run(*arguments):
        options = ("--python", python, "--no-smoke", "--json", *NO_VARIANT_INDEX)
        result = cli_process(*arguments, *options, env=real.pip_variables())
        print(result.err, file=sys.stderr)
        if arguments[0] == "install":
            assert result.status == 0, result.json["findings"]
            for name, folders in result.json["plan"]["environment"].items():
                monkeypatch.setenv(name, f"{folders}:{os.environ[name]}")
        return result

    return run


def test_vllm_on_driver_550(envmatch, python, simulate):
    simulate("A100", driver="550.127.05")

    result = envmatch("install", "vllm", "--yes")

    assert {"vllm==0.19.1", "torch==2.10.0"} <= {*result.pins}
    real.run(python, "-c", "import vllm, torch, torchvision; assert torch.version.cuda == '12.8'")
    real.run("uv", "pip", "check", "--python", python)
    assert envmatch("doctor").verdicts == []
    assert envmatch("install", "vllm").json["plan"]["commands"] == []


def test_faster_whisper_with_onnxruntime_gpu(envmatch, python, simulate):
    simulate("H100")
    request = ("install", "faster-whisper", "onnxruntime-gpu")

    envmatch(*request, "--yes")

    providers = "import faster_whisper, onnxruntime as o; print(o.get_available_providers())"
    assert "CUDAExecutionProvider" in real.run(python, "-c", providers)
    for library in ("libcublas.so.12", "libcublas.so.13", "libcudnn.so.9"):
        real.run(python, "-c", OPEN.format(library))
    # CTranslate2 has only PTX for an H100.
    assert envmatch("doctor").verdicts == ["warning arch-not-in-build"]
    assert envmatch(*request).json["plan"]["commands"] == []


def test_torch_with_jax_for_cuda_12(envmatch, python, simulate):
    simulate("A100")

    envmatch("install", "torch", "jax[cuda12]", "--yes")

    real.run(python, "-c", "import torch, jax, jax_cuda12_plugin._versions as v; print(v)")
    real.run("uv", "pip", "check", "--python", python)
    assert "cu13" not in real.run("uv", "pip", "freeze", "--python", python)
    assert envmatch("doctor").verdicts == []


def test_three_faults_and_one_repair(envmatch, python, simulate):
    simulate("A100")
    add(python, "torch==2.14.1", "jax", "onnxruntime-gpu[cuda,cudnn]")
    add(python, "faster-whisper")

    before = envmatch("doctor").json["findings"]
    repair = envmatch("install", "--repair", "--yes").json["plan"]

    assert {(f["code"], f["subject"]) for f in before if f["severity"] == "error"} == {
        ("library-missing", "ctranslate2"),
        ("cpu-only-build", "jax"),
        ("conflicting-packages", "onnxruntime-gpu"),
    }
    assert [p["installed"] for p in repair["packages"] if p["name"] == "torch"] == [True]
    assert envmatch("doctor").verdicts == []
    real.run(python, "-c", "import torch, faster_whisper, jax, jax_cuda13_plugin, onnxruntime")


@pytest.mark.parametrize("asked", ["jax[cuda12]", "tensorflow[and-cuda] numpy<2.6"])
def test_a_framework_as_its_makers_install_it(envmatch, python, simulate, asked):
    simulate("A100")
    add(python, *asked.split())
    real.run(python, "-c", f"import {asked.partition('[')[0]}")

    result = envmatch("doctor")

    assert (result.verdicts, result.json["plan"]) == ([], None)


def test_the_gpu_packages_of_colab(envmatch, python, simulate):
    simulate("T4")
    add(python, "--no-deps", "-r", str(Path(__file__).with_name("colab.txt")))
    # The list does not say which cuDNN came last. torch works there, so it is taken to be torch's.
    add(python, "--no-deps", "--reinstall", "nvidia-cudnn-cu13==9.19.0.56")

    result = envmatch("doctor")

    assert (result.verdicts, result.json["plan"]) == ([], None)
