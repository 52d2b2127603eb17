"""New rows against the matrix: which are news, and how they are stored."""

import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from envmatch.matrix import Matrix
from envmatch.matrix.cells import identity_of, to_cells, to_rows, write_csv
from envmatch.matrix.overlay import SCHEMA, Entry, Overlay, rank
from envmatch.matrix.rows import TABLES, Row
from envmatch.matrix.store import MANIFEST, table_path
from envmatch.matrix.validation import problems_of
from envmatch.model.versions import parse_version
from envmatch.support.errors import InputError
from envmatch.support.files import write_atomically

_PROVENANCE = ("source", "basis", "note", "file", "sha256")


class Change(Struct, frozen=True):
    kind: Literal["added", "corrected", "confirmed"]
    """`confirmed`: the same facts, now on better evidence."""
    table: str
    row: str
    detail: str


def today() -> str:
    return time.strftime("%Y.%m.%d", time.gmtime())


def change_of(row: Row, matrix: Matrix) -> Change | None:
    """None where the matrix already says the same, or knows better."""
    known = matrix.find(type(row), *identity_of(row))
    name = " ".join(str(part) for part in identity_of(row) if part is not None)
    new = {column: cell for column, cell in to_cells(row).items() if column not in row.identity}
    facts = [column for column in new if column not in _PROVENANCE]
    if known is None:
        return Change("added", row.table, name, "; ".join(f"{c} {new[c]}" for c in facts if new[c]))
    if rank(row) < rank(known):
        return None
    old = to_cells(known)
    if differing := [column for column in facts if old[column] != new[column]]:
        detail = "; ".join(
            f"{c} was {old[c] or 'empty'}, is {new[c] or 'empty'}" for c in differing
        )
        return Change("corrected", row.table, name, f"{detail} (the old row: {known.basis})")
    if rank(row) > rank(known) or (new.get("sha256") and not old.get("sha256")):
        return Change("confirmed", row.table, name, f"the old row: {known.basis}")
    return None


def with_rows(matrix: Matrix, rows: Sequence[Row], version: str) -> Matrix:
    """Return the matrix with these rows in its overlay. Refuses rows that make it less sound."""
    updated = overlaid(matrix, rows, version)
    problems = set(problems_of(updated)) if rows else set()
    if problems and (new := problems - set(problems_of(matrix))):
        raise InputError(
            f"the updated compatibility data would not be valid: {'; '.join(sorted(new)[:3])}"
        )
    return updated


def overlaid(matrix: Matrix, rows: Sequence[Row], version: str) -> Matrix:
    tables = {
        name: list(entries)
        for name, entries in (matrix.overlay.tables if matrix.overlay else {}).items()
    }
    seen = max(today(), matrix.version)
    for kind in TABLES:
        new = [Entry(seen, to_cells(row)) for row in rows if type(row) is kind]
        if new:
            entries = [*tables.get(kind.table, []), *new]
            parsed = to_rows(kind, (entry.cells for entry in entries), f"the new {kind.table}")
            tables[kind.table] = list(
                dict(zip(map(identity_of, parsed), entries, strict=True)).values()
            )
    overlay = Overlay(schema=SCHEMA, version=max(version, matrix.version), tables=tables)
    return Matrix(matrix.manifest, matrix.texts, matrix.family_texts, overlay)


def store(matrix: Matrix, destination: Path) -> None:
    """Into a folder of tables, or as a file of updates."""
    if destination.is_dir():
        _store_tables(matrix, destination)
        return
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {destination}: {error.strerror}") from None
    write_atomically(destination, msgspec.json.format(msgspec.json.encode(matrix.overlay)) + b"\n")


def _store_tables(matrix: Matrix, folder: Path) -> None:
    for kind in TABLES:
        if matrix.overlay and kind.table in matrix.overlay.tables:
            rows: list[Any] = sorted(
                matrix.rows(kind), key=lambda row: [*map(_order, identity_of(row))]
            )
            write_atomically(table_path(folder, kind), write_csv(kind, rows).encode())
    manifest = json.dumps({"schema": SCHEMA, "version": matrix.version}, indent=2)
    write_atomically(folder / MANIFEST, f"{manifest}\n".encode())


def _order(part: object) -> tuple[bool, object]:
    text = "" if part is None else str(part)
    version = parse_version(text)
    return version is not None, version or text
