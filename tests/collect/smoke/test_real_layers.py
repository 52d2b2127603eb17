"""The layers, as far as real wheels can run them without a GPU."""

import subprocess
from pathlib import Path

import pytest

from envmatch import api
from envmatch.probes import kernels
from envmatch.probes.kernels import CUPY_KERNEL, TRITON_KERNEL
from envmatch.probes.libcuda import PTX
from tests.support import real

COMPILE = """
import sys
from cupy_backends.cuda.libs import nvrtc
program = nvrtc.createProgram(sys.argv[1], "fill.cu", [], [])
nvrtc.compileProgram(program, ["-arch=compute_75"])
print(nvrtc.getPTX(program).decode())
"""
COMPILE_TRITON = """
import kernel, triton
from triton.backends.compiler import GPUTarget
source = triton.compiler.ASTSource(kernel.scale, {"numbers": "*fp32", "out": "*fp32"})
print(triton.compile(source, target=GPUTarget("cuda", 80, 32)).asm["ptx"])
"""
COMPILE_NUMBA = """
import runpy, sys, numba.cuda
kernel = runpy.run_path(sys.argv[1])["numba_kernel"]
kernel.__globals__["cuda"] = numba.cuda
print(numba.cuda.compile_ptx(kernel, (numba.float32[:],), cc=(8, 0))[0])
"""
# This TensorFlow does not import beside NumPy 2.6.
CPU_BUILDS = ("3.12", "jax==0.12.2", "tensorflow-cpu==2.22.0", "numpy<2.6", "onnxruntime==1.32.0")
# This numba-cuda calls a function that NumPy 2.5 has dropped.
CUDA_BUILDS = (
    "3.12",
    "numba-cuda[cu12]==0.30.4",
    "numpy<2.5",
    "onnxruntime-gpu==1.32.0",
    "ctranslate2==4.9.4",
)


def on_cpu(python, layer="torch"):
    (result,) = api.smoke(python, cpu=True, layers=[layer], timeout=300).smoke
    assert result.status != "skipped"
    return result.failure


@pytest.fixture(scope="module")
def cuda_builds():
    return real.cached_environment(*CUDA_BUILDS)


@pytest.mark.real
def test_the_cpu_back_ends_give_the_expected_values_and_leave_nothing(tmp_path, monkeypatch):
    python = real.cached_environment(*CPU_BUILDS)
    monkeypatch.setenv("HOME", str(tmp_path))

    report = api.smoke(python, cpu=True, timeout=300)

    passed = {result.layer for result in report.smoke if result.status == "passed"}
    assert (passed, report.findings) == ({"jax", "onnxruntime-gpu", "tensorflow"}, ())
    assert list(tmp_path.iterdir()) == []


@pytest.mark.real
def test_the_triton_kernel_is_interpreted_and_compiles(tmp_path, monkeypatch, real_torch):
    (tmp_path / "kernel.py").write_text(TRITON_KERNEL)
    for name in ("PYTHONPATH", "TRITON_CACHE_DIR"):
        monkeypatch.setenv(name, str(tmp_path))

    assert on_cpu(real_torch, "triton") is None
    assert ".entry scale(" in real.run(real_torch, "-c", COMPILE_TRITON)


@pytest.mark.real
def test_the_numba_kernel_is_simulated_and_compiles(cuda_builds):
    assert on_cpu(cuda_builds, "numba-cuda") is None
    assert ".entry" in real.run(cuda_builds, "-c", COMPILE_NUMBA, kernels.__file__)


@pytest.mark.real
def test_compiled_parts_are_imported(real_torch, cuda_builds):
    assert (on_cpu(real_torch, "torchvision"), on_cpu(cuda_builds, "ctranslate2")) == (None, None)


@pytest.mark.real
def test_onnx_runtime_does_not_pass_on_the_cpu_in_place_of_a_gpu(simulate, cuda_builds):
    simulate("A100")

    report = api.smoke(cuda_builds, layers=["onnxruntime-gpu"])

    assert "falls back to the CPU" in report.smoke[0].detail


@pytest.mark.real
def test_torch_operations_give_the_expected_values(real_torch, real_k40m):
    assert (on_cpu(real_torch), on_cpu(real_k40m)) == (None, None)


@pytest.mark.real
def test_a_wrong_value_from_torch_is_noticed(real_torch, tmp_path, monkeypatch):
    hook = "import torch; torch.Tensor.__matmul__ = lambda a, b: torch.mm(a, b) + 1"
    (tmp_path / "sitecustomize.py").write_text(hook)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    failure = on_cpu(real_torch)

    assert (failure.kind, failure.step) == ("wrong-result", "matmul")


@pytest.mark.real
def test_the_cupy_kernel_compiles_with_nvrtc(real_cupy):
    assert ".entry fill(" in real.run(real_cupy, "-c", COMPILE, CUPY_KERNEL)


@pytest.mark.real
@pytest.mark.parametrize(("wheel", "target"), [("cu11", "sm_35"), ("cu12", "sm_121")])
def test_the_ptx_assembles_for_the_oldest_and_newest_gpus(tmp_path, wheel, target):
    python = real.cached_environment("3.11", f"nvidia-cuda-nvcc-{wheel}")
    (ptxas,) = Path(python).parents[1].glob("lib/*/site-packages/nvidia/cuda_nvcc/bin/ptxas")
    (tmp_path / "fill.ptx").write_bytes(PTX)

    subprocess.run([ptxas, f"-arch={target}", "fill.ptx", "-o", "out"], cwd=tmp_path, check=True)

    assert b".text.fill" in (tmp_path / "out").read_bytes()


@pytest.mark.real
def test_smoke_on_the_cpu(cli, real_torch, environment):
    statuses = [
        cli("smoke", "--cpu", "--python", p).status for p in (real_torch, environment.python)
    ]

    assert statuses == [0, 1]
