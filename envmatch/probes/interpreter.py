"""Describe the interpreter that runs this script, and find the modules that its arguments name."""

import importlib.util
import json
import multiprocessing
import os
import site
import sys
import sysconfig

# The script's folder is not part of the examined environment.
sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(os.path.realpath(__file__))]


def externally_managed() -> bool:
    in_venv = sys.prefix != sys.base_prefix or hasattr(sys, "real_prefix")
    marker = os.path.join(sysconfig.get_path("stdlib"), "EXTERNALLY-MANAGED")
    return not in_venv and os.path.isfile(marker)


def folder_of(module: str) -> str:
    """Found without importing it. This also follows editable installs."""
    try:
        spec = importlib.util.find_spec(module)
    except Exception:
        return ""
    # A leftover folder without __init__.py is a namespace package, which has no location.
    return os.path.dirname(spec.origin or "") if spec and spec.has_location else ""


def glibc() -> str:
    try:
        return (os.confstr("CS_GNU_LIBC_VERSION") or "").partition(" ")[2]
    except (AttributeError, OSError, ValueError):
        return ""


def destinations() -> "list[list[str]]":
    """The folders for packages and for scripts: the environment's, then the user's own."""
    schemes = [sysconfig.get_paths()]
    if site.ENABLE_USER_SITE:
        framework = sys.platform == "darwin" and sysconfig.get_config_var("PYTHONFRAMEWORK")
        schemes.append(
            sysconfig.get_paths("osx_framework_user" if framework else os.name + "_user")
        )
    return [[paths["purelib"], paths["platlib"], paths["scripts"]] for paths in schemes]


if __name__ == "__main__":
    answer = {
        "done": True,
        "version": ".".join(map(str, sys.version_info[:3])),
        "executable": sys.executable,
        "implementation": sys.implementation.name,
        "free_threaded": bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
        "prefix": sys.prefix,
        "base_prefix": sys.base_prefix,
        "path": [os.path.abspath(entry) for entry in sys.path if entry],
        "modules": {name: folder_of(name) for name in sys.argv[1:]},
        "destinations": destinations(),
        "platform": sysconfig.get_platform(),
        "machine": os.uname().machine if hasattr(os, "uname") else "",
        "is_64_bit": sys.maxsize > 2**32,
        "glibc": glibc(),
        "externally_managed": externally_managed(),
        "headers": os.path.isfile(os.path.join(sysconfig.get_path("include"), "Python.h")),
        "start_method": multiprocessing.get_start_method(),
    }
    print("\n@envmatch " + json.dumps(answer), flush=True)
    # envmatch waits for this process to end, and Python's own shutdown takes a while.
    os._exit(0)
