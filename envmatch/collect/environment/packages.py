"""The GPU packages of the examined environment, read from their files and never imported."""

import contextlib
import os
import re
from itertools import islice
from pathlib import Path

from msgspec.structs import replace
from packaging.version import Version

from envmatch.binaries.contents import read_contents
from envmatch.binaries.formats import BadBinary
from envmatch.binaries.library import open_library
from envmatch.binaries.offload import amd_targets, bundles
from envmatch.binaries.recorded_targets import compiled_targets
from envmatch.binaries.version_file import read_version_file
from envmatch.collect.environment.distributions import (
    Listing,
    library_sizes,
    read_distribution,
    read_metadata,
    with_lost_files,
)
from envmatch.collect.environment.interpreter import Interpreter
from envmatch.collect.files import names_in, text_of
from envmatch.matrix import Matrix
from envmatch.model.family import Family
from envmatch.model.requirements import parse_all
from envmatch.model.snapshot import Kernels, Package
from envmatch.model.versions import parse_version

_BUNDLES_READ = 8


def read_packages(
    listing: Listing, interpreter: Interpreter, matrix: Matrix, unknown: dict[str, str]
) -> tuple[tuple[Package, ...], Version | None]:
    """Return the packages in import order, and pip's version."""
    infos = dict(reversed(listing.tracked))
    pip = read_distribution("pip", Path(infos["pip"])) if "pip" in infos else None
    packages = []
    for name, info in ((name, Path(info)) for name, info in listing.tracked if name != "pip"):
        if package := read_distribution(name, info):
            package = _with_libraries(package, info) if matrix.is_library_wheel(name) else package
            packages.append(with_lost_files(package, info))
        else:
            unknown[name] = f"{info} holds no valid version"
    for family in matrix.families:
        if folder := interpreter.modules.get(family.folder):
            packages = _with_imported_copy(packages, family, Path(folder), unknown)
    packages = [_with_bundle_pins(package, packages, infos, matrix) for package in packages]
    packages = [_if_hidden_with_own_files(package, packages, matrix) for package in packages]
    return tuple(packages), parse_version(pip.version) if pip else None


def modules_to_find(matrix: Matrix) -> list[str]:
    """Return the modules whose own files say more than their distribution's metadata."""
    return [f.folder for f in matrix.families if f.version_file]


def _with_libraries(package: Package, info: Path) -> Package:
    sizes = library_sizes(info)
    damaged = [path for path, size in sizes.items() if not has_size(info.parent / path, size)]
    gone = [path for path in damaged if not os.path.exists(info.parent / path)]
    return replace(package, libraries=tuple(sizes), damaged=tuple(damaged), gone=tuple(gone))


def has_size(path: Path, size: str) -> bool:
    try:
        return size in (str(path.stat().st_size), "")
    except OSError:
        return False


def _with_bundle_pins(
    package: Package, packages: list[Package], infos: dict[str, str], matrix: Matrix
) -> Package:
    """Give the bundle the requirements of those of its extras that a framework asks for."""
    if package.name != matrix.library_wheels.bundle:
        return package
    providers = (p for p in packages if (f := matrix.family_of(p.name)) and f.provides_libraries)
    needs = parse_all(text for provider in providers for text in provider.requires if "[" in text)
    extras = "|".join(
        re.escape(e) for need in needs if need.name == package.name for e in need.extras
    )
    declared = read_metadata(Path(infos[package.name]), "Requires-Dist")[0] if extras else []
    chosen = (text for text in declared if re.search(rf"extra *== *.({extras})['\"]", text))
    pins = [pin for text in chosen if "@" not in (pin := text.partition(";")[0].strip())]
    return replace(package, requires=tuple(dict.fromkeys([*package.requires, *pins])))


def _if_hidden_with_own_files(package: Package, packages: list[Package], matrix: Matrix) -> Package:
    """A copy that another hides is read too: it may be the one that works."""
    family = matrix.family_of(package.name)
    first = next(other for other in packages if other.name == package.name)
    if family is None or not family.version_file or package.location == first.location:
        return package
    return _with_imported_copy([package], family, Path(package.location or "", family.folder), {})[
        0
    ]


def _with_imported_copy(
    packages: list[Package], family: Family, folder: Path, unknown: dict[str, str]
) -> list[Package]:
    """Put first the copy that `import` finds, with what its own files say."""
    name = family.name
    stated = read_version_file(text_of(folder / family.version_file) if family.version_file else "")
    copies = [package for package in packages if re.fullmatch(family.pattern, package.name)]
    # An editable install keeps its metadata away from its code.
    listed = next((p for p in copies if p.location == str(folder.parent)), None) or next(
        (p for p in copies if not Path(p.location or "", family.folder, "__init__.py").exists()),
        None,
    )
    if listed is None and stated.version is None:
        unknown[name] = f"{folder} would be imported as {name}, and states no version"
        return packages
    package = listed or Package(name=name, version=str(stated.version))
    # pip moves the old copy to such a name, and writes the new dist-info last.
    stashed = re.compile(rf"~.{{{len(name) - 1}}}-[0-9].*\.dist-info")
    if listed is None and any(map(stashed.fullmatch, names_in(folder.parent))):
        package = replace(package, gone=(f"{name}-{package.version}.dist-info",))
    package = replace(
        package, variant=stated.variant or package.variant, location=str(folder.parent)
    )
    if (package.variant or "cu").startswith("cu") and (family.flags_in or family.main_libraries):
        package = replace(package, kernels=_kernels(family, folder, unknown))
    elif (package.variant or "").startswith("rocm"):
        package = replace(package, kernels=_amd_kernels(family, folder))
    return [package, *(other for other in packages if other is not listed)]


def _amd_kernels(family: Family, folder: Path) -> Kernels | None:
    """A split build keeps its code in other packages, and so has none to read here."""
    for name in family.amd_code_in:
        with contextlib.suppress(BadBinary), open_library(folder / "lib" / name) as library:
            if gfx := amd_targets(islice(bundles(library), _BUNDLES_READ)):
                return Kernels(sass=(), gfx=gfx, path=name)
    return None


def _kernels(family: Family, folder: Path, unknown: dict[str, str]) -> Kernels | None:
    """Read the targets of a family's main library, which lies in its folder or in `lib`."""
    places = {name: place for place in (folder / "lib", folder) for name in names_in(place)}
    recording = [name for name in family.flags_in if name in places]
    reason = f"no library in {folder} names its targets"
    for name in recording or filter(family.is_main_library, places):
        try:
            with open_library(places[name] / name) as library:
                if recording:
                    kernels = compiled_targets(library)
                else:
                    contents = read_contents(library)
                    kernels = contents.kernels if contents.certain else None
            if kernels:
                return kernels
        except BadBinary as error:
            reason = str(error)
    if not family.follows:
        unknown[f"{family.name} kernels"] = reason
    return None
