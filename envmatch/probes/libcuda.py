"""Talk to the CUDA driver through ctypes: `list` its devices, `run N` a kernel on one, or copy
between `peers A B`.
"""

import ctypes
import json
import os
import sys
import uuid
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any, Dict, Optional

# Thread i of the grid writes 3*i+7. The old target lets every driver from Kepler on compile it.
PTX = b"""
.version 3.2
.target sm_30
.address_size 64
.visible .entry fill(.param .u64 out)
{
    .reg .b32 index, block, width;
    .reg .b64 base, offset;
    mov.u32 block, %ctaid.x;
    mov.u32 width, %ntid.x;
    mov.u32 index, %tid.x;
    mad.lo.u32 index, block, width, index;
    ld.param.u64 base, [out];
    cvta.to.global.u64 base, base;
    mul.wide.u32 offset, index, 4;
    add.u64 base, base, offset;
    mad.lo.u32 index, index, 3, 7;
    st.global.u32 [base], index;
    ret;
}
"""
BLOCKS, THREADS = 2048, 256
CAPABILITY_MAJOR, CAPABILITY_MINOR = 75, 76
PEER_BYTES = 4 * 2**20

# The names without _v2 also resolve, but to versions with 32-bit sizes.
SIGNATURES: Dict[str, Any] = {
    "cuInit": [c_uint],
    "cuDriverGetVersion": [POINTER(c_int)],
    "cuDeviceGetCount": [POINTER(c_int)],
    "cuDeviceGet": [POINTER(c_int), c_int],
    "cuDeviceGetName": [c_char_p, c_int, c_int],
    "cuDeviceGetUuid": [c_void_p, c_int],
    "cuDeviceGetUuid_v2": [c_void_p, c_int],
    "cuDeviceGetPCIBusId": [c_char_p, c_int, c_int],
    "cuDeviceGetAttribute": [POINTER(c_int), c_int, c_int],
    "cuDeviceTotalMem_v2": [POINTER(c_size_t), c_int],
    "cuDevicePrimaryCtxRetain": [POINTER(c_void_p), c_int],
    "cuCtxSetCurrent": [c_void_p],
    "cuCtxSynchronize": [],
    "cuMemAlloc_v2": [POINTER(c_uint64), c_size_t],
    "cuMemFree_v2": [c_uint64],
    "cuMemcpyHtoD_v2": [c_uint64, c_void_p, c_size_t],
    "cuMemcpyDtoH_v2": [c_void_p, c_uint64, c_size_t],
    "cuDeviceCanAccessPeer": [POINTER(c_int), c_int, c_int],
    "cuCtxEnablePeerAccess": [c_void_p, c_uint],
    "cuMemcpyPeer": [c_uint64, c_void_p, c_uint64, c_void_p, c_size_t],
    "cuModuleLoadData": [POINTER(c_void_p), c_char_p],
    "cuModuleGetFunction": [POINTER(c_void_p), c_void_p, c_char_p],
    "cuLaunchKernel": [c_void_p] + [c_uint] * 7 + [c_void_p, POINTER(c_void_p), c_void_p],
}


class Failed(Exception):
    def __init__(self, kind: str, message: str, code: Optional[int] = None) -> None:
        super().__init__(message)
        self.failure = {"kind": kind, "message": message, "code": code}


def report(**event: Any) -> None:
    print("\n@envmatch " + json.dumps(event), flush=True)


def library_name() -> str:
    if sys.platform != "win32":
        return "libcuda.so.1"
    # The driver's own copy, in the folder from which NVML is loaded too.
    return os.path.join(os.environ.get("WINDIR", "C:\\Windows"), "System32", "nvcuda.dll")


class Driver:
    def __init__(self) -> None:
        report(step="loading libcuda")
        try:
            self.library = ctypes.CDLL(library_name())
        except OSError as error:
            raise Failed("absent", str(error)) from None

    def answers(self, name: str, *arguments: Any) -> bool:
        """Call a function that an old driver may lack."""
        return hasattr(self.library, name) and self._status(name, arguments) == 0

    def call(self, name: str, *arguments: Any) -> None:
        report(step=name)
        if not hasattr(self.library, name):
            raise Failed("error", "libcuda has no function " + name)
        status = self._status(name, arguments)
        if status:
            raise Failed("error", "CUDA error {}".format(status), status)

    def number(self, name: str, *arguments: Any) -> int:
        value = c_int()
        self.call(name, byref(value), *arguments)
        return value.value

    def _status(self, name: str, arguments: Any) -> int:
        function = getattr(self.library, name)
        function.argtypes = SIGNATURES[name]
        return int(function(*arguments))


def loaded_path() -> Optional[str]:
    try:
        with open("/proc/self/maps", errors="replace") as maps:
            paths = [line.rstrip("\n").split(None, 5)[-1] for line in maps if "/libcuda.so" in line]
    except OSError:
        return None
    return paths[0] if paths else None


def describe(driver: Driver, ordinal: int) -> Dict[str, Any]:
    device = driver.number("cuDeviceGet", ordinal)

    def text(name: str) -> Optional[str]:
        buffer = ctypes.create_string_buffer(256)
        answered = driver.answers(name, buffer, len(buffer), device)
        return buffer.value.decode("utf-8", "replace") if answered else None

    # The bare call names the GPU and _v2 its MIG instance; NVML lists the GPU.
    identity = ctypes.create_string_buffer(16)
    identified = any(
        driver.answers(name, identity, device) for name in ("cuDeviceGetUuid", "cuDeviceGetUuid_v2")
    )
    memory = c_size_t()
    driver.answers("cuDeviceTotalMem_v2", byref(memory), device)
    return {
        "index": ordinal,
        "name": text("cuDeviceGetName"),
        "uuid": "GPU-{}".format(uuid.UUID(bytes=identity.raw)) if identified else None,
        "pci_bus_id": text("cuDeviceGetPCIBusId"),
        "capability": [
            driver.number("cuDeviceGetAttribute", attribute, device)
            for attribute in (CAPABILITY_MAJOR, CAPABILITY_MINOR)
        ],
        "memory_total": memory.value or None,
    }


def list_devices(driver: Driver) -> None:
    version = c_int()
    # This answers even when cuInit fails.
    driver.answers("cuDriverGetVersion", byref(version))
    report(library=loaded_path(), version=version.value)
    driver.call("cuInit", 0)
    count = driver.number("cuDeviceGetCount")
    report(count=count)
    for ordinal in range(count):
        report(gpu=describe(driver, ordinal))


def run_kernel(driver: Driver, ordinal: int) -> None:
    driver.call("cuInit", 0)
    context, module, kernel = c_void_p(), c_void_p(), c_void_p()
    driver.call("cuDevicePrimaryCtxRetain", byref(context), driver.number("cuDeviceGet", ordinal))
    driver.call("cuCtxSetCurrent", context)
    values, memory = (c_uint * (BLOCKS * THREADS))(), c_uint64()
    driver.call("cuMemAlloc_v2", byref(memory), ctypes.sizeof(values))
    # Zeros first: the last run's values may still be in that memory.
    driver.call("cuMemcpyHtoD_v2", memory, values, ctypes.sizeof(values))
    driver.call("cuModuleLoadData", byref(module), PTX)
    driver.call("cuModuleGetFunction", byref(kernel), module, b"fill")
    arguments = (c_void_p * 1)(ctypes.addressof(memory))
    driver.call("cuLaunchKernel", kernel, BLOCKS, 1, 1, THREADS, 1, 1, 0, None, arguments, None)
    driver.call("cuCtxSynchronize")
    driver.call("cuMemcpyDtoH_v2", values, memory, ctypes.sizeof(values))
    driver.call("cuMemFree_v2", memory)
    report(step="checking the values")
    for index, value in enumerate(values):
        if value != 3 * index + 7:
            message = "element {} is {}, not {}".format(index, value, 3 * index + 7)
            raise Failed("wrong-result", message)


def copy_between(driver: Driver, first: int, second: int) -> None:
    for name in ("cuDeviceCanAccessPeer", "cuCtxEnablePeerAccess", "cuMemcpyPeer"):
        if not hasattr(driver.library, name):
            raise Failed("absent", "libcuda has no function " + name)
    driver.call("cuInit", 0)
    devices = [driver.number("cuDeviceGet", ordinal) for ordinal in (first, second)]
    contexts, memories = [c_void_p(), c_void_p()], [c_uint64(), c_uint64()]
    for side in (0, 1):
        driver.call("cuDevicePrimaryCtxRetain", byref(contexts[side]), devices[side])
        driver.call("cuCtxSetCurrent", contexts[side])
        driver.call("cuMemAlloc_v2", byref(memories[side]), PEER_BYTES)
    directions = ((0, 1), (1, 0))
    direct = all(
        driver.number("cuDeviceCanAccessPeer", devices[a], devices[b]) for a, b in directions
    )
    report(direct=direct)
    # Without this the driver copies through the host, and a broken direct path goes unseen.
    for source, target in directions if direct else ():
        driver.call("cuCtxSetCurrent", contexts[source])
        driver.call("cuCtxEnablePeerAccess", contexts[target], 0)
    for source, target in directions:
        sent, received = os.urandom(PEER_BYTES), ctypes.create_string_buffer(PEER_BYTES)
        driver.call("cuCtxSetCurrent", contexts[source])
        driver.call("cuMemcpyHtoD_v2", memories[source], sent, PEER_BYTES)
        ends = (memories[target], contexts[target], memories[source], contexts[source])
        driver.call("cuMemcpyPeer", *ends, PEER_BYTES)
        driver.call("cuCtxSynchronize")
        driver.call("cuCtxSetCurrent", contexts[target])
        driver.call("cuMemcpyDtoH_v2", received, memories[target], PEER_BYTES)
        report(step="checking the bytes")
        if received.raw != sent:
            arrived = received.raw
            wrong = sum(byte != arrived[index] for index, byte in enumerate(sent))
            raise Failed("wrong-result", "{} of {} bytes differ".format(wrong, PEER_BYTES))


def main(action: str, *arguments: str) -> None:
    try:
        if action == "list":
            list_devices(Driver())
        elif action == "peers":
            copy_between(Driver(), int(arguments[0]), int(arguments[1]))
        else:
            run_kernel(Driver(), int(arguments[0]))
    except Failed as failed:
        report(failure=failed.failure)
    else:
        report(done=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
