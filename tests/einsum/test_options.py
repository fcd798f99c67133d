"""Which calls go to NumPy, and the settings that decide it."""

import os
import subprocess
import sys
import threading

import numpy as np
import pytest

import distal_legate as dl

VARIABLE = "DISTAL_DELEGATE_BELOW"
VECTOR = np.arange(3.0)

PROLOGUE = """
import sys
import numpy as np
import distal_legate as dl
a = np.ones((40, 40))
"""


def loads_legate(program, threshold=""):
    finished = subprocess.run(
        [sys.executable, "-c", f"{PROLOGUE}{program}\nprint('legate' in sys.modules)"],
        env=os.environ | {VARIABLE: threshold},
        capture_output=True,
        text=True,
        check=False,
    )
    assert finished.returncode == 0, finished.stderr
    return finished.stdout.split()[-1] == "True"


def test_small_calls_and_views_never_load_legate():
    assert not loads_legate("""
dl.einsum("ij,jk,kl", a, a, a), dl.matmul(a, a), dl.tensordot(a, a), dl.einsum_path("ii", a)
with dl.options(delegate_below=0):
    dl.einsum("ii->i", a), dl.transpose(a)
""")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "threshold"),
    [
        ("dl.einsum('ij,jk', a, a)", "0"),
        ("dl.einsum('ij,jk', a, a, machine=dl.Machine(2))", "inf"),
        # 1,600 flops, but 4,800 elements to move.
        ("with dl.options(delegate_below=1e4): dl.einsum('ij,ij->ij', a, a)", "inf"),
    ],
    ids=["environment", "machine", "memory-bound"],
)
def test_calls_that_reach_the_compiler(program, threshold):
    assert loads_legate(program, threshold)


@pytest.mark.parametrize("text", ["many", "-1", "nan"])
def test_a_bad_variable_is_named(monkeypatch, text):
    monkeypatch.setenv(VARIABLE, text)
    with pytest.raises(ValueError, match=f"{VARIABLE}.*{text}"):
        dl.einsum("i,i", VECTOR, VECTOR)


@pytest.mark.parametrize(
    ("value", "error"),
    [(-1, ValueError), (np.nan, ValueError), ("0", TypeError), (True, TypeError)],
)
def test_a_bad_option_is_named(value, error):
    with pytest.raises(error, match="delegate_below"), dl.options(delegate_below=value):
        pass


def test_options_nest_end_with_their_block_and_stay_in_their_thread(monkeypatch):
    monkeypatch.setenv(VARIABLE, "bad")  # A call fails exactly when no option hides this.
    answers = []

    def call():
        try:
            answers.append(dl.einsum("i,i", VECTOR, VECTOR))
        except ValueError:
            answers.append(None)

    with dl.options(delegate_below=np.inf):
        with dl.options():
            call()
        with pytest.raises(KeyError), dl.options(delegate_below=np.int64(10**9)):
            raise KeyError
        call()
        thread = threading.Thread(target=call)
        thread.start()
        thread.join()
    call()
    assert answers == [5, 5, None, None]
