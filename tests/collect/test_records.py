"""A RECORD is compared with the files, whatever its line ends."""

import pytest

from envmatch.collect.environment.records import lost_files

# Python's csv module writes the last on Windows, where the file is opened without `newline`.
ENDINGS = ["\n", "\r\n", "\r\r\n"]


@pytest.mark.parametrize("ending", ENDINGS)
def test_only_code_that_is_gone_or_emptied_is_lost(tmp_path, ending):
    recorded = {"whole.py": 1, "always_empty.py": 0, "emptied.py": 1, "gone.so": 1, "größe.py": 1}
    for name, content in {"whole.py": "#", "always_empty.py": "", "emptied.py": ""}.items():
        (tmp_path / name).write_text(content)
    info = tmp_path / "demo-1.dist-info"
    info.mkdir()
    lines = (f"{name},sha256=x,{size}{ending}" for name, size in recorded.items())
    (info / "RECORD").write_bytes("".join(lines).encode())

    assert lost_files(info) == ("emptied.py", "gone.so", "größe.py")
