import os
import re
import subprocess
import sys

import pytest

from envmatch import __version__
from envmatch.cli import build_parser
from tests.promises.interface import commands

ENVMATCH = [sys.executable, "-m", "envmatch"]
RESOLVE = [*ENVMATCH, "resolve", "--gpu", "V100", "--python-version", "3.12", "--platform", "linux"]
PARSERS = dict(commands(build_parser()))


def on_a_terminal(command, **variables):
    screen, terminal = os.openpty()
    settings = {k: v for k, v in os.environ.items() if k != "NO_COLOR"} | {
        "TERM": "xterm",
        **variables,
    }
    with subprocess.Popen(command, stdout=terminal, stderr=terminal, env=settings):
        os.close(terminal)
        shown = b""
        try:
            while block := os.read(screen, 4096):
                shown += block
        except OSError:
            os.close(screen)
    return shown.decode()


def test_version(cli):
    assert cli("--version").out == f"envmatch {__version__}\n"


@pytest.mark.parametrize("name", PARSERS)
def test_help_ends_with_an_example(cli, name):
    out = cli(*name.split()[1:], "--help").out

    assert re.search(rf"\nexample:\n.*{name}.*\n$", out)


@pytest.mark.posix("a pseudo-terminal")
def test_colour_only_on_a_terminal_that_wants_it():
    assert "\x1b[" in on_a_terminal(RESOLVE)
    assert "\x1b" not in on_a_terminal(RESOLVE, NO_COLOR="1")


@pytest.mark.posix("a pseudo-terminal")
def test_a_narrow_terminal_wraps_prose_and_never_a_command():
    lines = on_a_terminal(RESOLVE, NO_COLOR="1", COLUMNS="40").splitlines()

    (command,) = [line for line in lines if len(line) > 40]
    assert re.fullmatch(r" +python -m pip install .* --prefer-binary", command)


def test_a_console_that_is_not_utf_8(cli_process, tmp_path):
    text = '{"schema": 1, "host": {"platform": "linux-x86_64", "os": "\u9e92\u9e9f"}}'
    (tmp_path / "s.json").write_text(text, "utf-8")

    result = cli_process(
        "doctor",
        "--snapshot",
        tmp_path / "s.json",
        env={**os.environ, "PYTHONIOENCODING": "cp1252"},
    )

    assert (result.status, r"\u9e92" in result.out) == (0, True)


@pytest.mark.posix("bash")
def test_bash_completes_commands_and_options(cli):
    script = cli("completion", "bash").out
    ask = 'COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _shtab_envmatch; echo "${COMPREPLY[@]}"'

    def completed(*words):
        return subprocess.check_output(
            ["bash", "-c", f"{script}\n{ask}", "-", "envmatch", *words], text=True
        )

    assert (completed("doc"), completed("doctor", "--no-s")) == ("doctor\n", "--no-smoke\n")


def test_the_examined_pythonpath_cannot_break_envmatch(cli_process, environment, tmp_path):
    for module in ("packaging", "dataclasses"):
        (tmp_path / f"{module}.py").write_text("raise RuntimeError('too old')")

    result = cli_process(
        "snapshot", "--python", environment.python, env={**os.environ, "PYTHONPATH": str(tmp_path)}
    )

    assert (result.status, result.json["environment"]["PYTHONPATH"]) == (0, str(tmp_path))
