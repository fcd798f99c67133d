"""Our functions in NumPy's place."""

import copy
import inspect
import pickle
import sys

import numpy as np
import pytest
from programs import run, under_python

import distal_legate as dl
from distal_legate.einsum import compiled as compiling

A = np.arange(1600.0).reshape(40, 40) % 7


@pytest.fixture
def compiled_calls(monkeypatch):
    calls, contract = [], compiling.contract_arrays
    monkeypatch.setattr(
        compiling, "contract_arrays", lambda *x, **k: calls.append(contract(*x, **k))
    )
    return calls


@pytest.mark.parametrize("threshold", [0, np.inf])
def test_every_function_can_be_assigned_to_numpy(threshold, monkeypatch):
    def results(x):
        return [
            np.einsum("ij,jk", x, A),
            np.einsum("ij,ij,ij->i", x, A, A),
            np.einsum("ii->i", x),
            np.einsum("ij,jk", x, A.astype(object)),
            np.einsum_path("ij,jk", x, A)[0][1],
            np.tensordot(x, A, 1),
            np.matmul(x, A),
            np.matmul(x, A, axes=[(0, 1)] * 3),
            np.transpose(x),
            x.T,
            x.sum(axis=0),
            A @ x,
        ]

    expected = results(A)
    for name in ("einsum", "einsum_path", "tensordot", "matmul", "transpose"):
        monkeypatch.setattr(np, name, getattr(dl, name))
    with dl.options(delegate_below=threshold):
        found = results(A) + results(dl.tensor(A))
    for ours, numpys in zip(found, expected * 2, strict=True):
        np.testing.assert_array_equal(np.asarray(ours), numpys)


@pytest.mark.usefixtures("compiled")
def test_a_patch_compiles_until_its_block_ends(compiled_calls):
    before = np.einsum, np.tensordot
    with dl.patch_numpy():
        with pytest.raises(ValueError, match="'j'"), dl.patch_numpy():
            np.einsum("ij,jk", A, A[:2])
        np.testing.assert_array_equal(np.einsum("ij,jk", A, A, optimize=True), A @ A)
        np.testing.assert_array_equal(np.tensordot(a=A, b=A, axes=([1], [0])), A @ A)
        assert isinstance(np.einsum("ij,jk", dl.tensor(A), A), dl.Tensor)
    assert np.einsum is before[0]
    assert np.tensordot is before[1]
    np.einsum("ij,jk", A, A)
    assert len(compiled_calls) == 2


def test_a_patch_passes_for_numpys_function():
    original = np.tensordot
    with dl.patch_numpy():
        overrides = {np.tensordot: "found"}

        class Foreign:
            def __array_function__(self, function, types, arguments, keywords):
                return overrides[function]

        assert np.tensordot(Foreign(), A) == "found"
        assert inspect.signature(np.tensordot) == inspect.signature(original)
        assert copy.deepcopy(np.tensordot) is np.tensordot
        pickled = pickle.dumps(np.tensordot)
    assert pickle.loads(pickled) is original


@pytest.mark.slow
def test_a_patch_leaves_other_libraries_their_own_results():
    sparse = pytest.importorskip("sparse")
    with dl.patch_numpy():
        assert isinstance(np.einsum("ij->ji", sparse.COO(A)), sparse.COO)


@pytest.mark.slow
def test_importing_patching_and_drawing_have_no_side_effects():
    under_python("""
        import os, random, sys, threading
        import numpy as np

        def state():
            return random.getstate(), dict(os.environ), threading.active_count()

        before, einsum = state(), np.einsum
        import distal_legate as dl

        assert np.einsum is einsum
        dl.patch_numpy()
        assert np.einsum is not einsum and np.einsum("i,i", [1, 2], [3, 4]) == 11
        assert not {"legate", "matplotlib", "numba", "pyarrow", "rich", "scipy"} & {*sys.modules}
        assert repr(dl.draw(dl.Machine(2)))
        assert state() == before
    """)


@pytest.mark.slow
def test_the_flag_patches_a_program_that_knows_nothing_of_it():
    program = """
        import sys
        import numpy as np

        assert "legate.core" not in sys.modules
        assert (np.einsum("ij,jk", np.eye(3), np.eye(3)) == np.eye(3)).all()
        assert "legate.core" in sys.modules
        print("compiled")
    """
    command = [sys.executable, "-m", "distal_legate", "run", "--patch-numpy"]
    assert run(command, program, env={"DISTAL_DELEGATE_BELOW": "0"}).stdout == "compiled\n"
