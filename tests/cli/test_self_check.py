import re
import subprocess
import sys
from importlib.metadata import version

import pytest

from distal_legate.cli import main as command_line
from distal_legate.cli import self_check
from distal_legate.runtime import cluster


@pytest.mark.slow
def test_the_bare_command_describes_the_installation_and_passes():
    done = subprocess.run(
        [sys.executable, "-m", "distal_legate"],
        capture_output=True,
        text=True,
        timeout=200,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    lines = dict(re.findall(r"^(.+?) {2,}(.*)$", done.stdout, re.MULTILINE))
    assert lines["legate"] == version("legate")
    assert {"cores", "memory", "vectors", "GPUs", "networking"} <= set(lines)
    assert all(lines[check].startswith("ok") for check in ("contractions", "schedule", "files"))
    assert ("two ranks" in lines) == cluster.has_networking()


def test_a_wrong_answer_fails_the_check_and_the_others_still_run(monkeypatch, capsys):
    einsum = self_check.einsum
    monkeypatch.setattr(self_check, "einsum", lambda *arguments: einsum(*arguments) + 1)
    monkeypatch.setattr(cluster, "has_networking", lambda: False)
    with pytest.raises(SystemExit, match="1"):
        command_line.main([])
    printed = capsys.readouterr().out
    assert re.search(r"contractions +FAILED: .*float64", printed)
    assert re.search(r"files +ok", printed)


def test_a_runtime_that_cannot_start_fails_the_check(monkeypatch):
    monkeypatch.setenv("LEGATE_CONFIG", "--cores 2")
    done = subprocess.run(
        [sys.executable, "-m", "distal_legate"],
        capture_output=True,
        text=True,
        timeout=60,
        check=False,
    )
    assert done.returncode == 1
    assert re.search(r"start Legate +FAILED: .*Unknown argument: --cores", done.stdout)
