"""The rows of the compatibility data, parsed only as far as they are asked for."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from typing import Any, ClassVar, TypeVar

import msgspec
from packaging.version import Version

from envmatch.matrix.cells import R, identity_of, read_csv, to_rows
from envmatch.matrix.families import FamilyFile, read_family
from envmatch.matrix.overlay import Manifest, Overlay, merged
from envmatch.matrix.rows import (
    ANY_PLATFORM,
    KernelsRow,
    RequirementsRow,
    WheelRow,
)
from envmatch.model.report import MatrixId
from envmatch.support.errors import InputError

PerPackage = TypeVar("PerPackage", WheelRow, KernelsRow, RequirementsRow)


def series_of(release: object) -> str:
    """Return the text that every spelling of a release holds, such as `2.9`."""
    return (
        f"{release.major}.{release.minor}" if isinstance(release, Version) and release.minor else ""
    )


def _lines_of(package: str, text: str) -> list[str]:
    """Return the lines of a table whose first cell is a package's name."""
    cells = (f"{package},", f'"{package}",')
    starts = [at for cell in cells if (at := text.find(f"\n{cell}")) >= 0]
    if not starts:
        return []
    # A package's lines lie together as a rule, so most of the text is never split.
    end = text.find("\n", max(text.rfind(f"\n{cell}") for cell in cells) + 1)
    span = text[min(starts) : end if end >= 0 else None]
    return [line for line in span.split("\n") if line.startswith(cells)]


class Tables:
    _asked_often: ClassVar[tuple[str, ...]] = ()
    """The methods whose answers are kept."""

    def __init__(
        self,
        manifest: Manifest,
        texts: Mapping[str, str],
        family_texts: Mapping[str, str],
        overlay: Overlay | None = None,
        warning: str | None = None,
    ) -> None:
        self.manifest = manifest
        self.texts = texts
        """By table. A table that is here is not read from the families' files."""
        self.family_texts = family_texts
        self.overlay = overlay
        self.warning = warning
        """Why the stored updates were set aside."""
        self.caches: dict[object, Any] = {}
        """By function: see `cached_per_matrix`."""
        self._rows: dict[object, Any] = {}
        self._indexes: dict[object, Any] = {}
        for name in self._asked_often:
            setattr(self, name, cache(getattr(self, name)))

    @property
    def version(self) -> str:
        return max(self.manifest.version, self.overlay.version if self.overlay else "")

    @property
    def id(self) -> MatrixId:
        return MatrixId(self.version, self.digest)

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256()
        for name, text in sorted([*self.texts.items(), *self.family_texts.items()]):
            # Git may have changed the line endings. Looking first is much quicker than replacing.
            for part in (name, text.replace("\r\n", "\n") if "\r" in text else text):
                digest.update(part.encode())
                digest.update(b"\0")
        if self.overlay and self.overlay.tables:
            digest.update(msgspec.json.encode(self.overlay.tables))
        return digest.hexdigest()

    def rows(self, kind: type[R]) -> Sequence[R]:
        if kind not in self._rows:
            self._rows[kind] = self._parsed(kind, self.texts.get(kind.table))
        found: Sequence[R] = self._rows[kind]
        return found

    def of_package(
        self, kind: type[PerPackage], package: str, platform: str | None, series: str = ""
    ) -> list[PerPackage]:
        """Return a package's rows. With a `series`, those of other releases may be left out.

        The three large tables are parsed only as far as they are asked about.
        """
        key = (
            kind,
            package,
            platform,
            "" if (kind, package, platform, "") in self._rows else series,
        )
        if key not in self._rows:
            rows = self._rows.get(kind) or self._likely_rows(*key)
            self._rows[key] = [
                row
                for row in rows
                if row.package == package
                and (platform is None or row.platform in (platform, ANY_PLATFORM))
            ]
        found: list[PerPackage] = self._rows[key]
        return found

    def _likely_rows(
        self, kind: type[R], package: str, platform: str | None, series: str
    ) -> Sequence[R]:
        text = self.texts[kind.table]
        if not text.startswith("package,") or "\n" not in text:
            return self.rows(kind)
        if (kind, package) not in self._indexes:
            self._indexes[kind, package] = _lines_of(package, text)
        lines = [
            line
            for line in self._indexes[kind, package]
            if series in line and ((platform or "") in line or f",{ANY_PLATFORM}," in line)
        ]
        try:
            return self._parsed(kind, "\n".join([text[: text.index("\n")], *lines]))
        except InputError:
            # Read whole, the table is either fine after all, or the error names the right row.
            return self.rows(kind)

    def _parsed(self, kind: type[R], text: str | None) -> list[R]:
        if text is None:
            table = [
                row
                for name, file in self._family_files.items()
                for row in to_rows(
                    kind, file.rows.get(kind.table, ()), f"families/{name}.toml, {kind.table}"
                )
            ]
        else:
            table = to_rows(kind, read_csv(text, f"{kind.table}.csv"), f"{kind.table}.csv")
        entries = self.overlay.tables.get(kind.table) if self.overlay else None
        return merged(kind, table, self.manifest.version, entries) if entries else table

    def find(self, kind: type[R], *identity: object) -> R | None:
        """The row whose identifying columns hold these values."""
        part: tuple[Any, ...] = ()
        if kind in (WheelRow, KernelsRow, RequirementsRow):
            platform = identity[kind.identity.index("platform")]
            part = (kind, identity[0], platform, series_of(identity[1]))
        # Each list of rows is kept, and several series may share one.
        rows = self.of_package(*part) if part else self.rows(kind)
        if id(rows) not in self._indexes:
            self._indexes[id(rows)] = {identity_of(row): row for row in rows}
        found: R | None = self._indexes[id(rows)].get(identity)
        return found

    @cached_property
    def _family_files(self) -> dict[str, FamilyFile]:
        return {name: read_family(name, text) for name, text in self.family_texts.items()}
