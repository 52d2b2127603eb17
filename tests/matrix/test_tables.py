"""A package's rows are all found, however a table was saved."""

import csv
import random
import shutil

import pytest

from envmatch.matrix.store import bundled_folder, load_matrix

SAVED = {
    "as-bundled": (False, csv.QUOTE_MINIMAL, "\n"),
    "in-any-order": (True, csv.QUOTE_MINIMAL, "\n"),
    "by-a-spreadsheet": (False, csv.QUOTE_ALL, "\r\n"),
}


@pytest.mark.parametrize(("shuffled", "quoting", "ending"), SAVED.values(), ids=SAVED)
def test_every_wheel_of_each_package_is_found(tmp_path, shuffled, quoting, ending):
    path = shutil.copytree(bundled_folder(), tmp_path / "data") / "builds/wheels.csv"
    header, *rows = csv.reader(path.read_text("utf-8").splitlines())
    if shuffled:
        random.Random(0).shuffle(rows)
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, quoting=quoting, lineterminator=ending).writerows([header, *rows])
    path.write_bytes(path.read_bytes().rstrip())

    matrix = load_matrix(tmp_path / "data")

    for package in {"torch", rows[0][0], rows[-1][0], "absent"}:
        expected = [row[1:3] for row in rows if row[0] == package]
        assert [[row.version, row.platform] for row in matrix.wheels(package)] == expected
