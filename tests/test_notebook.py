"""Reports in Jupyter."""

import re
from html import unescape
from pathlib import Path

import pytest

from envmatch import api
from tests.support import real

SNAPSHOT = Path(__file__).parent / "promises/format-1/snapshot.json"


def shown(report):
    return unescape(re.sub("<[^>]*>", "", report._repr_html_()))


def test_a_diagnosis_shows_its_findings_and_whole_commands(matrix):
    text = shown(api.doctor(api.load_snapshot(SNAPSHOT), matrix=matrix))

    assert "error[arch-not-in-build]: torch 1.7.0 (cu102) has no kernels" in text
    assert '"torch===1.3.0" "cupy-cuda101===8.1.0" "numpy<1.24" --prefer-binary\n' in text


def test_every_kind_of_report_shows(matrix, tmp_path):
    (tmp_path / "requirements.txt").write_text("torch==2.16.0\n", "utf-8")
    target = api.Target(gpus=("V100",), python_version="3.12", platform="linux")

    assert "V100" in shown(api.check([tmp_path], target, matrix=matrix))
    assert "+torch==" in shown(api.fix(tmp_path, target, dry_run=True, matrix=matrix))
    assert "1 node" in shown(api.survey_fleet([SNAPSHOT], matrix=matrix))


def test_a_log_stays_text(matrix):
    log = "ImportError: <script>x</script> libcudart.so.12: cannot open shared object file"

    html = api.explain(log, matrix=matrix)._repr_html_()

    assert ("<script>" in html, "&lt;script&gt;" in html) == (False, True)


@pytest.mark.real
def test_ipython_takes_the_html():
    root = Path(__file__).parent.parent
    script = (
        f"import sys; sys.path.insert(0, {str(root)!r}); from envmatch import api;"
        "from IPython.core.formatters import DisplayFormatter;"
        f"report = api.doctor(api.load_snapshot({str(SNAPSHOT)!r}));"
        "print(DisplayFormatter().format(report)[0]['text/html'])"
    )
    python = real.cached_environment("3.11", "ipython", str(root))

    assert real.run(python, "-c", script).startswith("<pre")
