"""Signatures that know only the kind of a message."""

import subprocess

import pytest

from envmatch.explain import explain
from envmatch.signatures.matching import recognise
from tests.explain.logs import codes
from tests.explain.test_catalogue import CATALOGUE, MATRIX

GENERAL = {s.id: (s, patterns) for s, patterns in CATALOGUE.signatures if s.general}
# Made-up texts that are healthy, or about something else.
TWINS = {
    "gpu-library-unloadable": (
        "The code execution cannot proceed because freeglut.dll was not found."
    ),
    "gpu-library-of-other-version": (
        "/opt/lib/libcudart.so.12: no version information available (required by ./app)"
    ),
    "package-name-absent": (
        "AttributeError: module 'torchlight' has no attribute 'IO'\n"
        "ImportError: cannot import name 'Net' from 'models' (/app/models.py)"
    ),
    "compiled-module-absent": "ModuleNotFoundError: No module named '_ctypes'",
    "autocast-without-cuda": "User provided device_type of 'cpu', and CUDA is available",
    "worker-ran-script": "def _fixup_main_from_path(main_path):",
    "dataset-raised": "ImportError: Caught ImportError in DataLoader worker process 0.",
    "layer-refuses": (
        'File "/env/torch/nn/modules/conv.py", line 4, in forward\n    return F.conv2d(x)\n'
        "RuntimeError: could not create a primitive"
    ),
    "solver-gives-up": "except UnsatisfiableError:\n    raise",
    "package-needs-other-toolkit": "Note: CUDA 12.0 or higher is required for the fast path",
    "program-finds-no-gpu": 'assert torch.cuda.is_available(), "CUDA is not available"',
    "requirements-unsolved": "Resolved 12 packages in 1.2s\n + torch==2.14.1",
    "pins-disagree": (
        "botocore 1.29.0 requires urllib3<1.27, but you have urllib3 2.0.7 which is incompatible."
    ),
    "toolkit-not-usable": "/usr/bin/ld: cannot find -lcurl",
    "cuda-compiler-refuses": "ptxas info    : Compiling entry function 'add' for 'sm_86'",
    "compiler-too-old-for-torch": "-- Check for working CXX compiler: /usr/bin/c++ - skipped",
    "cuda-compilation-failed": "nvcc warning : incompatible redefinition for option 'std'",
    "container-hook-failed": (
        "error running prestart hook #0: exit status 1, stdout: , stderr: "
        "failed to add interface to sandbox"
    ),
    "library-status": "cudnnCreate returned CUDNN_STATUS_SUCCESS",
    "cuda-status": "except cupy.cuda.runtime.CUDARuntimeError:\n    pass",
    "collective-failed": "NCCL INFO Connected all rings",
    "nvml-status": "except pynvml.NVMLError_NotSupported:\n    pass",
    "not-sendable": "except pickle.PicklingError:\n    pass",
    "process-died": "process 0 terminated with exit code 0",
    "shared-memory-refused": "RuntimeError: unable to mmap 64 bytes from file <model.bin>",
    "operation-misused": (
        "RuntimeError: TensorRT could not be started\nTypeError: unhashable type"
    ),
    "engine-died": "init engine (profile, create kv cache, warmup model) took 41 seconds",
    "deepspeed-operator-unbuilt": "self.ds_opt_adam = CPUAdamBuilder().load()",
    "source-build-failed": "ERROR: Failed building wheel for psycopg2",
    "architecture-demanded": "INFO The fast path requires SM90, so the default kernel is used",
    "operator-absent": "Could not run 'nvidia-settings' with arguments from the profile",
    "header-absent": "-- Looking for oneapi/ccl.hpp - not found",
    "half-imported": "AttributeError: partially initialized module 'models' has no attribute 'N'",
    "jax-backend-fails": "INFO:jax._src.xla_bridge:Unable to initialize backend 'rocm': NOT_FOUND",
    "package-fails-inside": (
        'File "/env/site-packages/vllm/llm.py", line 4, in run\n    f()\n'
        'File "/app/a.py", line 2, in f\n'
        "TypeError: g() got an unexpected keyword argument 'x'"
    ),
    "xla-library-fails": "XlaRuntimeError: INVALID_ARGUMENT: shapes differ",
    "tensorflow-not-loaded": "Successfully opened dynamic library libcudart.so.10.0",
    "graph-capture-fails": "Capture cuda graph end. Time elapsed: 5.21 s.",
    "toolkit-not-found": "INFO could not find CUDA toolkit, so the prebuilt kernels are used",
    "module-absent": "WARNING optional: No module named 'rich'",
    "argument-unknown": "TypeError: greet() got an unexpected keyword argument 'name'",
    "standard-header-refused": "nvcc: /usr/include/c++/9/tuple:502:1: warning: unused parameter",
    "peer-gone": "gloo: connection closed by peer after the job had finished",
    "triton-cannot-compile": "PassManager::run finished",
    "numpy-fails-to-import": (
        'File "/env/site-packages/numpy/lib/a.py", line 4, in stack\n    f()\n'
        "TypeError: arrays must be a sequence"
    ),
    "compiler-fails": "cuda_ext.cpp(12): warning C4244: conversion from 'double' to 'float'",
    "import-fails": (
        'File "/usr/lib/python3.12/runpy.py", line 88, in _run_code\n'
        "    exec(code, run_globals)\n"
        'File "/env/site-packages/tool/server.py", line 9, in <module>\n'
        "    main()\n"
        'File "/env/site-packages/tool/server.py", line 4, in main\n'
        "ValueError: no model was given"
    ),
    "versions-disagree": (
        "INFO checked for a version mismatch, and found none\n"
        "ssl.SSLError: [SSL: WRONG_VERSION_NUMBER] wrong version number"
    ),
    "checkpoint-unreadable": "Loading checkpoint shards: 100%",
}


@pytest.mark.parametrize("name", GENERAL)
def test_twin_stays_quiet(name):
    assert codes(explain(TWINS[name], matrix=MATRIX)) == []


# Made-up lines of programs that work, which share their words with an exact message.
NEAR_MISSES = {
    "driver-library-empty": "Successfully opened dynamic library libcuda.so.1",
    "device-file-absent": "crw-rw-rw- 1 root root 195, 0 Jan 1 00:00 /dev/nvidia0",
    "extension-built-on-cpu-torch": "torch_cuda = packaging.version.parse(torch.version.cuda)",
    "triton-assembler-fails": "/env/triton/backends/nvidia/bin/ptxas -v --gpu-name=sm_120 a.ptx",
    "cuda-compiler-refuses": "/usr/local/cuda/bin/ptxas -v --gpu-name=sm_120 a.ptx",
    "xla-may-lack-libdevice": "Found libdevice directory /usr/local/cuda/nvvm/libdevice",
}


@pytest.mark.parametrize("text", NEAR_MISSES.values(), ids=NEAR_MISSES)
def test_near_miss_stays_quiet(text):
    assert codes(explain(text, matrix=MATRIX)) == []


@pytest.mark.parametrize(
    "text",
    [
        "ValueError: cannot make tensors, as torch is not installed",
        "TypeError: 'NoneType' object cannot be made a tensor",
        "RuntimeError: the plugin reports an unknown shape",
    ],
)
def test_a_word_is_not_enough_to_blame_the_program(text):
    assert "not-environment" not in codes(explain(text, matrix=MATRIX))


@pytest.mark.parametrize("name", GENERAL)
def test_guess_is_marked_and_installs_nothing(name):
    for example in GENERAL[name][0].examples:
        report = explain(example, matrix=MATRIX)

        assert report.findings[0].basis == "inferred"
        assert report.plan is None
        assert not any("install" in fix.text for fix in report.findings[0].fixes)


@pytest.mark.parametrize("name", GENERAL)
def test_known_message_wins_even_when_it_comes_later(name):
    text = f"{GENERAL[name][0].examples[0]}\nRuntimeError: CUDA error: out of memory"

    first = explain(text, matrix=MATRIX).findings[0]

    assert first.summary.startswith("CUDA could not allocate memory")


def test_known_warning_does_not_hide_an_error_known_by_its_kind():
    text = "Is CUDA available: False\nAttributeError: module 'torch' has no attribute 'uint16'"

    findings = explain(text, matrix=MATRIX).findings

    assert findings[0].code == "conflicting-packages"


def test_caught_errors_are_not_guessed_at():
    assert recognise("RuntimeError: CUDA error: invalid argument", ["cuda"], MATRIX) is None


# Triton 3 keeps its assemblers under backends/nvidia, and Triton 2 under third_party/cuda.
ASSEMBLERS = {
    "/env/triton/backends/nvidia/bin/ptxas": True,
    "/env/triton/backends/nvidia/bin/ptxas-blackwell": True,
    "/env/triton/third_party/cuda/bin/ptxas": True,
    "C:\\env\\triton\\backends\\nvidia\\bin\\ptxas.exe": True,
    "/usr/local/cuda/bin/ptxas": False,
    "/home/me/envs/triton/bin/ptxas": False,
    "C:\\CUDA\\v12.4\\bin\\ptxas.exe": False,
}


@pytest.mark.parametrize(("program", "is_tritons"), ASSEMBLERS.items())
def test_a_failing_assembler_is_blamed_on_triton_only_if_it_is_tritons(program, is_tritons):
    failure = subprocess.CalledProcessError(255, [program, "-v", "--gpu-name=sm_120", "a.ptx"])

    (finding,) = explain(f"subprocess.CalledProcessError: {failure}", matrix=MATRIX).findings

    assert finding.code == "toolkit-arch-unsupported"
    assert ("triton" in finding.summary) == is_tritons
