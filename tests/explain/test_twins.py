"""Made-up output of healthy runs, each close to a message that a signature knows."""

import pytest

from envmatch.explain import explain
from tests.explain.test_catalogue import CATALOGUE, MATRIX

TWINS = {
    "driver-partly-mounted": "CUDA server: retried after HTTP error 500, and the upload is done",
    "pod-finds-no-gpu": "Allocatable:\n  nvidia.com/gpu: 8",
    "driver-dropped-gpu": "This GPU is supported through the NVIDIA 580.xx drivers.",
    "driver-not-open": "NVRM: loading NVIDIA UNIX Open Kernel Module",
    "driver-lacks-function": "except pynvml.NVMLError_FunctionNotFound:\n    pass",
    "fabric-manager-fails": "Successfully configured all the available GPUs and NVSwitches",
    "stub-in-sight": (
        "Mapped libcuda.so paths:\n  /usr/lib/libcuda.so.1\n-L/usr/local/cuda/lib64/stubs -lcuda"
    ),
    "device-file-denied": "crw-rw-rw- /dev/nvidia0\nls: /root: Permission denied",
    "device-file-absent": "ls: cannot access '/dev/nvidia-uvm-tools': No such file or directory",
    "mig-without-instances": "MIG mode is enabled, and 7 MIG devices were found",
    "gpu-held-by-other-driver": "NVRM: the NVIDIA probe routine was called for 2 devices",
    "cuda-demanded": "Torch is able to use GPU",
    "checkpoint-from-gpu": "deserializing an object on a CUDA device: done",
    "driver-older-than-ptxas": "The driver's CUDA is 12.8, and the PTX compiler version is 12.6.",
    "nvlink-multicast-fails": "NCCL INFO NVLS multicast support is not available on dev 0",
    "named-pytorch": "Collecting pytorch-lightning",
    "conda-lacks-python": "pytorch 2.1.0 requires python >=3.8, which can be installed",
    "bitsandbytes-without-cuda": "Possible options found for libcudart.so: {'/lib/libcudart.so'}",
    "extension-before-torch": "                 U THPVariableClass",
    "extension-written-for-older-torch": (
        "warning: 'at::DeprecatedTypeProperties& at::Tensor::type() const' is deprecated"
    ),
    "two-openmp-runtimes": "OMP: Info #276: omp_set_nested routine deprecated",
    "library-for-torch-absent": "Loaded the DGL C++ graphbolt library",
    "port-taken": (
        "[W socket.cpp:426] The server socket has failed to listen on [::]:29500 "
        "(errno: 97 - Address family not supported by protocol)."
    ),
    "started-without-launcher": "Initializing torch.distributed using env:// with RANK=0",
    "dataset-empty": "RandomSampler(num_samples=50000)",
    "range-demanded": "except pkg_resources.VersionConflict:\n    pass",
    "deepspeed-refuses-toolkit": (
        "Installed CUDA version 12.2 does not match the version torch was compiled with 12.1 but "
        "since the APIs are compatible, accepting this combination"
    ),
    "module-not-loaded": 'The following module(s) are unknown: "blast/2.3.0"',
    "tensorflow-refuses-numpy-2-6": "attributes of the function: __name__, _tf_api_names",
    "numpy-name-removed": "DeprecationWarning: `np.row_stack` is deprecated in NumPy 2.0",
    "checkpoint-of-other-torch": "FutureWarning: You are using `torch.load` with `weights_only`",
    "glibc-newer-than-toolkit": 'math_functions.h(2601): note: previous function "cospi"',
    "no-gpu-to-build-for": "UserWarning: TORCH_CUDA_ARCH_LIST is not set\narch_list[-1] += '+PTX'",
    "compiler-abi-doubted": "-- The CXX compiler is ABI-compatible with PyTorch",
    "compiler-not-on-path": "Checking compiler version for cl: 19.38",
    "llvm-lacks-architecture": "'+ptx89' is not a recognized feature for this target",
    "worker-killed": "DataLoader worker (pid 19597) has finished",
    "worker-closed-pipe": 'File "print.py", line 3\nBrokenPipeError: [Errno 32] Broken pipe',
    "workers-out-of-files": "received 1 items of ancdata",
    "processes-misused": "the context has already been set to spawn, which is kept",
    "ray-finds-shm-small": "The object store is using /dev/shm, which has 64 GB available.",
}


@pytest.mark.parametrize("name", TWINS)
def test_healthy_twin_gets_no_diagnosis(name):
    findings = explain(TWINS[name], matrix=MATRIX).findings

    assert name in {signature.id for signature, _ in CATALOGUE.signatures}
    assert [finding.code for finding in findings] == ["unrecognised"]
