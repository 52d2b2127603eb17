"""What `verify_hardware.py --prepare` does. It starts this in an environment that has envmatch."""

import subprocess
import sys
from importlib.metadata import requires
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "scripts"))

from verify_hardware import TEST_TOOLS  # noqa: E402

from envmatch.model.requirements import without_marker  # noqa: E402

# What the dependencies' own markers ask for on a Python older than the one that downloads.
FOR_OLDER_PYTHONS = ("exceptiongroup", "tomli", "typing-extensions")
LARGEST_MB = 50


def dependencies_on(python: str) -> list[str]:
    """Return what envmatch needs there. pip would judge the markers by the Python that runs it."""
    target = {"python_version": python, "sys_platform": "linux", "extra": ""}
    needs = map(Requirement, requires("envmatch") or ())
    return [without_marker(n) for n in needs if not n.marker or n.marker.evaluate(target)]


def main(folder: str, processor: str, *pythons: str) -> None:
    """Download every wheel that the trials need on a Linux machine with one of these Pythons."""
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", f"--wheel-dir={folder}", ROOT], check=True)
    platforms = [f"--platform=manylinux{tag}_{processor}" for tag in ("2014", "_2_28")]
    for python in pythons:
        target = ["--only-binary=:all:", f"--python-version={python}", *platforms]
        wanted = [*dependencies_on(python), "pip", *TEST_TOOLS, *FOR_OLDER_PYTHONS]
        subprocess.run([*pip, "download", f"--dest={folder}", *target, *wanted], check=True)
    megabytes = sum(wheel.stat().st_size for wheel in Path(folder).glob("*.whl")) / 1e6
    print(f"{folder} holds {megabytes:.0f} MB of wheels for Python {', '.join(pythons)}.")
    if megabytes > LARGEST_MB:
        sys.exit(f"That is over {LARGEST_MB} MB; prepare an empty folder for one --python-version.")


if __name__ == "__main__":
    main(*sys.argv[1:])
