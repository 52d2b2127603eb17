"""Test envmatch on this machine's real GPU, and write what was seen to one archive.

    python scripts/verify_hardware.py [--python ENVIRONMENT]...

For a machine without a network, first run it with `--prepare` on one that has it, and copy the
checkout along with the folder of wheels. No root is needed, and no package is changed.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path

from bootstrap import ROOT, environment, require_python

WHEELS = ROOT / ".tools" / "hardware-wheels"
PYTHONS = ("3.10", "3.11", "3.12", "3.13", "3.14")
TEST_TOOLS = ("pytest", "hypothesis")


def private_python(folder: Path, wheels: Path | None) -> str:
    """Make an environment for envmatch and its tests, apart from the one that is examined."""
    venv.create(folder, with_pip=wheels is None, symlinks=os.name != "nt")
    python = str(folder / ("Scripts" if os.name == "nt" else "bin") / "python")
    command = [python, "-m", "pip", "install", str(ROOT)]
    if wheels:
        # pip runs from its own wheel, as some systems have no ensurepip. The oldest suits them all.
        pip = min(wheels.glob("pip-*.whl"), default=None)
        if pip is None:
            sys.exit(f"{wheels} was not made by --prepare: it holds no wheel of pip.")
        source = ["--no-index", f"--find-links={wheels}"]
        command = [python, str(pip / "pip"), "--isolated", "install", *source, "envmatch"]
    if subprocess.call([*command, "--quiet", *TEST_TOOLS], stdout=sys.stderr):
        sys.exit("Setting up failed. Without a network, bring the wheels from --prepare.")
    return python


def main() -> int:
    started = time.time()
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add(
        "--python",
        action="append",
        default=[],
        help="the environment to examine (default: as for doctor); further ones add their layers",
    )
    add("--output", default="envmatch-hardware.tar.gz", help="the archive (default: %(default)s)")
    add("--wheels", type=Path, help=f"the folder of wheels (default: {WHEELS.relative_to(ROOT)})")
    add("--prepare", action="store_true", help="only download the wheels into that folder")
    add("--python-version", action="append", help="with --prepare: the other machine's Python")
    add("--processor", default="x86_64", help="with --prepare: x86_64 or aarch64")
    arguments = parser.parse_args()
    require_python()
    wheels = (arguments.wheels or WHEELS).resolve()
    if arguments.prepare:
        prepare = [
            environment("run") / "python",
            ROOT / "scripts" / "hardware" / "prepare_wheels.py",
        ]
        pythons = arguments.python_version or PYTHONS
        return subprocess.call([*prepare, wheels, arguments.processor, *pythons])
    with tempfile.TemporaryDirectory(prefix="envmatch-") as folder:
        offline = arguments.wheels or wheels.is_dir()
        python = private_python(Path(folder), wheels if offline else None)
        trials = [python, str(ROOT / "scripts" / "hardware" / "trials.py"), str(started)]
        return subprocess.call([*trials, arguments.output, *arguments.python])


if __name__ == "__main__":
    sys.exit(main())
