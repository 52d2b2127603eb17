"""The dist-info and egg-info folders of an environment, and what each says of its package."""

import csv
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace
from packaging.utils import canonicalize_name

from envmatch.collect.environment.records import lost_files
from envmatch.collect.files import names_in, text_of
from envmatch.matrix import Matrix
from envmatch.model.snapshot import Package
from envmatch.model.versions import parse_version, variant_in
from envmatch.support.text import without_credentials

_INFO = re.compile(r"([A-Za-z0-9][\w.-]*?)(?:-[0-9].*)?\.(?:dist|egg)-info")
SHARED_LIBRARY = re.compile(r".*\.(so(\.[0-9]+)*|dll|pyd)")
# Names end up in commands.
_NAME = re.compile(r"[a-z0-9][a-z0-9-]*")


class Listing(Struct, frozen=True):
    """Each distribution's name and folder, in import order."""

    tracked: list[tuple[str, str]]
    """Those whose version a rule may ask about, and pip."""
    others: dict[str, str]
    """The first copy of every other one."""


def list_distributions(path: tuple[str, ...], matrix: Matrix, unknown: dict[str, str]) -> Listing:
    listing = Listing([], {})
    # A venv's lib64 is a link to its lib, and both can be on the path.
    folders = {os.path.realpath(folder): folder for folder in reversed(path)}
    for folder in sorted(folders.values(), key=path.index):
        if os.path.isdir(folder) and not os.access(folder, os.R_OK):
            unknown["packages"] = f"{folder} cannot be read"
        for name, info in infos_in(folder):
            if not _NAME.fullmatch(name):
                continue
            if name == "pip" or matrix.tracked.fullmatch(name):
                listing.tracked.append((name, info))
            else:
                listing.others.setdefault(name, info)
    return listing


def infos_in(folder: str) -> Iterator[tuple[str, str]]:
    """Yield each distribution's name and metadata. An egg is a folder named after its own."""
    for entry in names_in(folder):
        spelled = f"{os.path.basename(folder)}-info" if entry == "EGG-INFO" else entry
        if match := _INFO.fullmatch(spelled):
            yield canonicalize_name(match[1]), os.path.join(folder, entry)


def read_metadata(info: Path, *fields: str) -> list[list[str]]:
    """Return each field's values. Importing the e-mail parser would cost a tenth of a run."""
    text = text_of(info / "METADATA") or text_of(info / "PKG-INFO") or text_of(info)
    # The description can be a hundred times as long as the rest.
    headers = text.partition("\n\n")[0]
    found = re.findall(r"(?m)^([\w-]+):(.*(?:\n[ \t].*)*)", headers)
    return [[value.strip() for key, value in found if key.lower() == f.lower()] for f in fields]


def read_distribution(name: str, info: Path) -> Package | None:
    # An install that was cut short may have made the folder, and not yet written into it.
    named = info.stem.partition("-")[2] if _lacks_metadata(info) else ""
    versions, declared = read_metadata(info, "Version", "Requires-Dist")
    version = parse_version([*versions, named][0])
    if version is None:
        return None
    # An egg lists its extras, each in a section, after what it always requires.
    of_egg = (
        "" if info.suffix == ".dist-info" else text_of(info / "requires.txt").partition("\n[")[0]
    )
    requires = declared or [r for r in of_egg.split("\n") if r[:1].isalpha()]
    installer = text_of(info / "INSTALLER").strip()
    return Package(
        name=name,
        version=str(version),
        variant=variant_in(str(version)),
        location=str(info.parent),
        installer=installer or ("conda" if _in_conda_records(name, info) else None),
        requires=tuple(without_credentials(r) for r in requires if not re.search("extra *==", r)),
        url=_direct_url(info),
    )


def with_lost_files(package: Package, info: Path) -> Package:
    lost = (f"{info.name}/METADATA",) if _lacks_metadata(info) else lost_files(info)
    return replace(package, gone=package.gone or lost)


def _lacks_metadata(info: Path) -> bool:
    return info.suffix == ".dist-info" and info.is_dir() and not os.path.lexists(info / "METADATA")


def _direct_url(info: Path) -> str | None:
    """See the packaging specification "Recording the Direct URL Origin"."""
    try:
        origin = json.loads(text_of(info / "direct_url.json") or "null")
        vcs = origin.get("vcs_info")
        url = f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}" if vcs else origin["url"]
        return without_credentials(url)
    except (ValueError, LookupError, TypeError, AttributeError):
        return None


def _in_conda_records(name: str, info: Path) -> bool:
    """Older conda packages have an egg-info without an INSTALLER file."""
    for prefix in info.parents[1:4]:
        for record in names_in(prefix / "conda-meta"):
            if name in record and info.name in text_of(prefix / "conda-meta" / record):
                return True
    return False


def library_sizes(info: Path) -> dict[str, str]:
    """The shared libraries that a distribution's RECORD lists."""
    lines = text_of(info / "RECORD").replace("\0", "").splitlines()
    likely = [line[:4096] for line in lines if ".so" in line or ".dll" in line or ".pyd" in line]
    rows = [row for line in likely for row in csv.reader([line]) if len(row) == 3]
    return {path: size for path, _, size in rows if SHARED_LIBRARY.fullmatch(path)}
