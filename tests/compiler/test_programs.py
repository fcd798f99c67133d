"""Whole programs: whatever is put off, fused or dropped, the values are NumPy's."""

import pytest
from effort import some_of
from hypothesis import given, settings
from hypothesis import strategies as st
from programs import needs_ranks, on_ranks, under_python
from random_programs import LARGE, SMALL, Program

import distal_legate as dl

ROUTES = {"by default": None, "all compiled": 1, "all launched": 0}


@pytest.mark.parametrize("below", ROUTES.values(), ids=ROUTES)
@pytest.mark.parametrize("extents", [SMALL, LARGE], ids=["small", "large"])
@settings(max_examples=some_of(25))
@given(seed=st.integers(0, 2**32))
def test_a_random_program_gives_numpys_values(below, extents, seed):
    with dl.options(delegate_below=below):
        for _ in range(3):  # what is repeated runs in batches, and stores less
            Program(seed, extents).run(40)
        dl.wait()


@pytest.mark.slow
def test_random_programs_on_more_points_than_cores():
    program = """
        from effort import some_of
        from random_programs import LARGE, Program

        for seed in sorted([*range(some_of(20))] * 3):
            Program(seed, LARGE).run(40)
    """
    under_python(program, env={"LEGATE_CONFIG": "--cpus 6"})


@needs_ranks
@pytest.mark.slow
def test_random_programs_on_two_ranks_with_references_that_one_alone_keeps():
    program = """
        import distal_legate as dl
        from effort import some_of
        from random_programs import LARGE, SMALL, Program

        for seed in sorted([*range(some_of(18))] * 2):
            with dl.options(delegate_below=(None, 1, 0)[seed % 3]):
                Program(seed, (SMALL, LARGE)[seed % 2]).run(40)
        for seed, storage in enumerate(["cyclic", "packed", "csr"]):
            Program(seed, SMALL, (storage,)).run(16, mostly_views=True)
    """
    on_ranks(2, program, timeout=300)
