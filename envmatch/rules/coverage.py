"""When compiled GPU code runs on a GPU."""

from typing import Literal

from packaging.version import Version

from envmatch.matrix import Matrix
from envmatch.matrix.caching import cached_per_matrix
from envmatch.matrix.rows import FamilyTargetRow, IntegratedRow
from envmatch.model.snapshot import Kernels
from envmatch.model.versions import Capability

Coverage = Literal["native", "ptx", "none"]


@cached_per_matrix(maxsize=16384)
def coverage(kernels: Kernels, gpu: Capability, cuda: Version | None, matrix: Matrix) -> Coverage:
    """`cuda` is the toolkit that compiled the code, where that is known."""
    if any(_sass_runs(target, gpu, cuda, matrix) for target in kernels.sass):
        return "native"
    if any(_ptx_runs(target, gpu, matrix) for target in kernels.ptx):
        return "ptx"
    return "none"


def toolkit_knows(cuda: Version, gpu: Capability, matrix: Matrix) -> bool | None:
    """Whether that toolkit's nvcc and NVRTC can target the GPU. None if the matrix lacks it."""
    toolkit = matrix.toolkit(cuda)
    return None if toolkit is None else gpu in toolkit.sm


def spelled(kernels: Kernels) -> str:
    return " ".join([*(f"sm_{t}" for t in kernels.sass), *(f"compute_{t}" for t in kernels.ptx)])


def _names(gpu: Capability, matrix: Matrix) -> set[Capability]:
    row = matrix.find(IntegratedRow, gpu)
    return {gpu, row.same_as} if row and row.same_as else {gpu}


def _restricted_runs(target: str, gpu: Capability, matrix: Matrix) -> bool:
    """An `a` target runs on its own capability alone, and an `f` target on its family."""
    family = matrix.find(FamilyTargetRow, target)
    return not _names(gpu, matrix).isdisjoint(family.cc if family else [Capability(target)])


def _sass_runs(target: str, gpu: Capability, cuda: Version | None, matrix: Matrix) -> bool:
    if not target.isdecimal():
        return _restricted_runs(target, gpu, matrix)
    code = Capability(target)
    if code in _names(gpu, matrix):
        return True
    if matrix.find(IntegratedRow, code):
        return False
    if integrated := matrix.find(IntegratedRow, gpu):
        since = integrated.desktop_sass_from
        if since is None or cuda is None or cuda < since:
            return False
    return code.major == gpu.major and code.minor <= gpu.minor


def _ptx_runs(target: str, gpu: Capability, matrix: Matrix) -> bool:
    return (
        Capability(target) <= gpu if target.isdecimal() else _restricted_runs(target, gpu, matrix)
    )
