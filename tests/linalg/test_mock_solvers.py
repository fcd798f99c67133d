"""The factorisations' GPU tasks under real Legate, on mock GPUs."""

from pathlib import Path

import pytest
from mock_gpus import with_gpus
from programs import needs_ranks, on_ranks, passes_on_mock_gpus, under_python

pytestmark = pytest.mark.slow


def test_the_gpu_tests_pass():
    tests = Path(__file__).with_name("test_gpu_factorisations.py")
    passes_on_mock_gpus(tests, "-k", "not (float or complex128 or hard_spectra)")


def test_a_statement_and_a_workspace_find_gaps_among_the_tensors():
    program = """
        import numpy as np
        import distal_legate as dl

        def scattered():
            kept = [A := dl.tensor(np.eye(640))]
            for n in range(26):
                kept.append(A * n)
                dl.wait()
            return kept[::2]

        kept = scattered()
        B = dl.tensor(np.eye(2200)) * 2
        assert B.contents.store().allocation.in_framebuffers
        assert [float(x.trace()) for x in (B, kept[-1])] == [4400, 640 * 25]
        kept = scattered()
        L = dl.linalg.cholesky(dl.tensor(np.eye(700)))
        assert L.contents.store().allocation.in_framebuffers
        assert [float(x.trace()) for x in (L, kept[0], kept[-1])] == [700, 640, 640 * 25]
    """
    under_python(program, env=with_gpus(1) | {"LEGATE_CONFIG": "--fbmem 100 --sysmem 600"})


@needs_ranks
def test_two_ranks_finish_and_give_up_together():
    program = """
        import numpy as np, pytest
        from linalg_cases import check_solve, check_svd
        from lu_cases import random
        import distal_legate as dl
        from distal_legate.linalg.point import on_gpus

        outcomes, factored = [], on_gpus.factored
        on_gpus.factored = lambda *x: outcomes.append(factored(*x)) or outcomes[-1]
        rows = dl.Distribution("xy->x", dl.Machine(2))
        check_svd(random((1500, 100)), lambda a: dl.tensor(a, distribution=rows))
        a = random((70, 48, 48))
        check_solve(a, random((48,)), dl.tensor)
        check_solve(a, random((48,)))
        a[-1, :, 5] = 0
        with pytest.raises(np.linalg.LinAlgError, match="column 5"):
            dl.linalg.inv(dl.tensor(a))
        assert outcomes == [True, True, False]
    """
    on_ranks(2, program, env=with_gpus(1))
