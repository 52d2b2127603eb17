"""Other distributions whose RECORDs list a GPU package's libraries."""

import os
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from envmatch.collect.environment.distributions import Listing, library_sizes, read_distribution
from envmatch.collect.environment.packages import has_size
from envmatch.collect.files import bytes_of
from envmatch.matrix import Matrix
from envmatch.model.snapshot import Overlap, Package, Snapshot


def with_overlaps(snapshot: Snapshot, listing: Listing, matrix: Matrix) -> Snapshot:
    """NVIDIA's wheels and the rivals within one family have checks of their own."""
    infos = {**listing.others, **dict(reversed(listing.tracked))}
    own = {
        package.name: sizes
        for package in snapshot.packages
        if package.binaries or matrix.owner_of(package.name)
        if package.name in infos and not _is_framework(package.name, matrix)
        if (sizes := library_sizes(Path(infos[package.name])))
    }
    # One search of each RECORD finds the few that are worth parsing.
    folders = {f"{path.partition('/')[0]}/".encode() for sizes in own.values() for path in sizes}
    rivals = {name: Path(info) for name, info in infos.items() if folders and _names(info, folders)}
    libraries = own | {name: library_sizes(rivals[name]) for name in rivals.keys() - own.keys()}
    packages = [
        replace(p, overlaps=tuple(_overlaps(p, rivals, libraries, matrix)))
        if p.name in own and p is snapshot.package(p.name)
        else p
        for p in snapshot.packages
    ]
    return replace(snapshot, packages=tuple(packages))


def _is_framework(name: str, matrix: Matrix) -> bool:
    family = matrix.family_of(name)
    return family is not None and family.is_always_chosen


def _names(info: str, folders: set[bytes]) -> bool:
    """Return whether a distribution has files in one of these folders."""
    record = bytes_of(os.path.join(info, "RECORD"))
    return any(record.startswith(folder) or b"\n" + folder in record for folder in folders)


def _overlaps(
    package: Package, rivals: dict[str, Path], libraries: dict[str, dict[str, str]], matrix: Matrix
) -> Iterator[Overlap]:
    family, sizes = matrix.family_of(package.name), libraries[package.name]
    for name, info in rivals.items():
        related = name == package.name or (family and matrix.family_of(name) is family)
        if related or str(info.parent) != package.location:
            continue
        theirs = libraries[name]
        shared = sorted(sizes.keys() & theirs.keys())
        if shared and (other := read_distribution(name, info)):
            differing = (path for path in shared if sizes[path] != theirs[path])
            lost = [path for path in differing if has_size(info.parent / path, theirs[path])]
            path = (lost or shared)[0]
            yield Overlap(name=name, version=other.version, path=path, overwritten=bool(lost))
