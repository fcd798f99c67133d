"""A pool that is split or nearly full gives a result or `MemoryError`, and never aborts."""

import pytest
from programs import needs_ranks, on_ranks, under_python

from distal_legate.runtime.residents import Box, Residents

START = """
    import pytest
    import distal_legate as dl

    MIB, no_gap = 2**17, lambda: pytest.raises(MemoryError, match="no gap")
    ones = lambda size: dl.from_function(lambda i: 1, size)
"""
WITH_CUPYNUMERIC = """
    dl.start()
    import cupynumeric as cn

    def used(size):
        array = cn.ones(size)
        array += 1
        assert float(array.sum()) == 2 * size
        return array
"""


def test_arrays_of_cupynumeric_split_the_pool_however_little_of_them_is_kept():
    program = """
    first = ones(110 * MIB)
    small = used(MIB)
    del first
    with no_gap():
        ones(200 * MIB)
    assert ones(150 * MIB).sum() == 150 * MIB
    del small
    arrays = [used(100 * MIB + 1), used(40 * MIB)]
    view = arrays[1][:10]
    del arrays
    with pytest.raises(MemoryError, match="arrays already take 40 MiB"):
        ones(260 * MIB)
    del view
    assert ones(260 * MIB).sum() == 260 * MIB
    """
    env = {"LEGATE_CONFIG": "--sysmem 300"}
    assert not under_python(START + WITH_CUPYNUMERIC + program, env=env).stderr


@needs_ranks
@pytest.mark.slow
def test_on_several_ranks_dropped_tensors_make_room_and_a_split_pool_is_refused():
    program = """
    i, j, io, ii = dl.indices("i j io ii")
    for n in range(4):
        assert ones(2 * 90 * MIB + 2 * n).sum() == 2 * 90 * MIB + 2 * n
    # A replica takes room once, and a schedule finds it in place.
    copied = dl.zeros((3400, 3400), distribution=dl.Distribution("xy->*", dl.Machine(2)))
    copied += 1
    sums = dl.zeros(3400)
    dl.schedule(sums[i], copied[j, i]).distribute([i], [io], [ii], dl.Machine(2)).compile()()
    assert sums.min() == 3400
    del copied, sums
    left, middle, right = (ones(2 * size * MIB) for size in (45, 5, 45))
    del left, right
    late = dl.zeros(2 * 90 * MIB)
    with no_gap():
        late[i] = 1
    assert late.sum() == 0  # as it was, and never values that were not written
    del late
    kept = middle if dl.rank() else None
    del middle
    assert ones(2 * 30 * MIB).sum() == 2 * 30 * MIB
    del kept

    # There is no room for a second instance, as large as the whole, and it needs none.
    T, U = dl.random((3300, 3300)), dl.zeros((3300, 3300))
    U[i, j] = T[j, i]
    assert U[7, 3000].item() == T[3000, 7].item()
    # A schedule that cuts the matrix by columns gives it one.
    with pytest.raises(MemoryError):
        dl.schedule(U[i, j], T[j, i]).distribute([i], [io], [ii], dl.Machine(2)).compile()()
    assert T.min() >= 0
    """
    assert not on_ranks(2, START + program, "--cpus", 1, "--sysmem", 140).stderr


def test_the_model_of_instances_merges_and_invalidates_as_the_mapper_does():
    rows, columns, whole = Box((0, 0), (4, 8)), Box((0, 0), (8, 4)), Box((0, 0), (8, 8))
    remote, residents = Box((6, 0), (8, 8)), Residents()
    assert residents.use([rows, Box((1, 1), (2, 2)), remote]) == [rows, remote]
    residents.keep_only([rows])
    assert residents.use([rows, remote]) == [remote]
    assert residents.use([columns]) == [whole]
