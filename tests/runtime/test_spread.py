"""Sparse and packed tensors that no rank holds, on three ranks."""

import pytest
from programs import needs_ranks, on_ranks
from spread_cases import fingerprints_of_random_tensors

pytestmark = [needs_ranks, pytest.mark.slow]


def test_building_products_and_random_programs():
    """One job, since starting it takes longer than any part does."""
    program = """
        import numpy as np
        import spread_cases as cases
        from counting import counted
        from random_programs import Program

        import distal_legate as dl
        from distal_legate.compiler.sparse import results
        from distal_legate.runtime import contents

        print(cases.fingerprints_of_random_tensors())
        contents._SMALL_ELSEWHERE, results._LEAST_MERGED = 200, 0
        for seed in range(3):
            cases.check_building(seed)

        side = 300
        matrix, values = cases.poisson_matrix(side, is_periodic=True), np.arange(side**2.0) % 7
        A, x = dl.tensor(matrix), dl.tensor(values)
        for _ in range(2):
            x, values = A @ x, matrix @ values
            with counted() as counts:
                dl.wait()
        assert counts["sent"] <= 1.1 * 6 * side * 8, counts
        np.testing.assert_array_equal(x.numpy(), values)

        A, summa, expected = cases.sparse_summa(60, dl.Machine(3, 2), 10)
        summa.compile()()
        np.testing.assert_array_equal(A.numpy(), expected)

        for seed, storage in enumerate(("any sparse", "any packed") * 2):
            with dl.options(delegate_below=1):
                Program(seed, ((9,),), (storage, storage, "dense")).run(20)
    """
    result = on_ranks(3, program, "--cpus", 1, timeout=400)
    assert result.stdout.count(str(fingerprints_of_random_tensors())) == 3
    assert not result.stderr
