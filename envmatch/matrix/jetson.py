"""Which JetPack a Jetson has, and the wheels that were made for it."""

from packaging.version import Version

from envmatch.matrix import Matrix
from envmatch.matrix.builds import base_of
from envmatch.matrix.caching import cached_per_matrix
from envmatch.matrix.rows import IntegratedRow, JetsonWheelsRow, Row
from envmatch.matrix.store import bundled_rows
from envmatch.model.accelerator import Accelerator
from envmatch.model.build import Build, ForJetpack, Native, Wheel
from envmatch.model.family import Family
from envmatch.model.snapshot import Kernels, Snapshot
from envmatch.model.versions import Capability, minor_of


class JetpackRow(Row, frozen=True, kw_only=True):
    table = "hardware/jetson"
    identity = ("l4t",)

    l4t: Version
    jetpack: Version
    cuda: Version
    cc: tuple[Capability, ...]
    kernel: str = ""
    """The series of its Linux kernel."""
    page: str = ""
    """Where NVIDIA offers single wheels for it."""

    def __str__(self) -> str:
        return f"JetPack {self.jetpack}"


def jetpacks() -> list[JetpackRow]:
    """Return the releases, the oldest first."""
    return bundled_rows(JetpackRow)


def on_jetson(snapshot: Snapshot, matrix: Matrix) -> bool:
    """Return whether the GPU is part of the processor, and so is driven by JetPack."""
    known = [gpu.capability for gpu in snapshot.gpus if gpu.capability]
    return all(matrix.find(IntegratedRow, cc) for cc in known) if known else snapshot.host.jetson


def jetpack_of(snapshot: Snapshot, matrix: Matrix) -> JetpackRow | None:
    """Return a Jetson's JetPack. Without its L4T release, that is the likeliest for its GPU."""
    if not on_jetson(snapshot, matrix):
        return None
    if l4t := snapshot.host.l4t:
        rows = [row for row in jetpacks() if row.l4t.major == l4t.major]
        return next((row for row in rows[::-1] if row.l4t <= l4t), rows[0] if rows else None)
    rows = jetpacks_for(snapshot)
    offered = snapshot.cuda.version if snapshot.cuda else None
    with_wheels = {row.cuda for row in matrix.rows(JetsonWheelsRow)}
    return max(
        rows, key=lambda row: (row.cuda == offered, row.cuda in with_wheels, row.l4t), default=None
    )


def jetpacks_for(snapshot: Snapshot) -> list[JetpackRow]:
    """Return the releases that run on a Jetson's GPU."""
    known = {gpu.capability for gpu in snapshot.gpus if gpu.capability}
    return [row for row in jetpacks() if known and known <= {*row.cc}]


def jetson_builds(family: Family, snapshot: Snapshot, matrix: Matrix) -> tuple[Build, ...]:
    jetpack = jetpack_of(snapshot, matrix) if family.variant_index else None
    return _builds(family, jetpack, matrix) if jetpack else ()


@cached_per_matrix(maxsize=64)
def _builds(family: Family, jetpack: JetpackRow, matrix: Matrix) -> tuple[Build, ...]:
    return tuple(
        Build(
            family=family,
            name=family.name,
            version=str(release),
            release=release,
            accelerator=Accelerator("cuda", row.cuda),
            jetpack=ForJetpack(minor_of(jetpack.jetpack), row.pins, row.lacks),
            origin=row.cited,
            kernels=Native(Kernels(sass=row.sass), row.cited),
            base=base_of(family, family.name, release, (), row.cited, True, matrix),
            wheel=Wheel(index=row.url, platform_tag="linux_aarch64", pythons=(row.python,)),
        )
        for row in matrix.rows(JetsonWheelsRow)
        if (row.package, row.cuda) == (family.name, jetpack.cuda)
        for release in row.versions
    )
