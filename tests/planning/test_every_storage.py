"""One planner serves dense, packed and sparse tensors, so the same checks apply to all."""

import random
from contextlib import suppress

import pytest
import random_cases
import sparse_cases
import symmetric_cases
from apart import as_on
from effort import some_of
from hypothesis import given, settings
from hypothesis import strategies as st
from verifier import verify_schedule

import distal_legate as dl
from distal_legate.compiler.packed.checking import needs_check
from distal_legate.storage.hardware import Hardware

seeds = st.integers(0, 2**32)
STORAGES = ("dense", "packed", "sparse")


def scheduled_case(storage, rng):
    machine = random_cases.random_machine(rng)
    if storage == "sparse":
        case = random_cases.random_case(rng, machine, sparse_cases.DTYPES, sparse_cases.any_tensor)
        schedule = sparse_cases.random_sparse_schedule(rng, case, machine, 12)
        for part in case.parts:
            with suppress(dl.ScheduleError):
                schedule = rng.choice([schedule, schedule.precompute(part)])
    else:
        if storage == "dense":
            case = random_cases.random_case(rng, machine)
        else:
            case, _ = symmetric_cases.random_case(rng, machine)
        start = dl.schedule(case.left, case.right)
        start = rng.choice([start, start.merge_groups(), start.balance()])
        schedule = random_cases.random_schedule(rng, case, machine, 12, start)
    if rng.random() < 0.25:
        schedule = dl.automatic(dl.schedule(case.left, case.right), machine)
    return case, schedule


@pytest.mark.parametrize("storage", STORAGES)
@settings(max_examples=some_of(100))
@given(seeds, st.sampled_from([1, 2, 12]))
def test_a_plan_covers_its_statement_exactly_once(storage, seed, processors):
    verify_schedule(scheduled_case(storage, random.Random(seed))[1], processors)


@pytest.mark.parametrize("storage", STORAGES)
@settings(max_examples=some_of(40))
@given(seeds, st.sampled_from([(2, 2), (2, 4), (4, 4), (3, 12)]))
def test_the_launches_for_several_ranks_give_numpys_answer(storage, seed, sizes):
    case, schedule = scheduled_case(storage, random.Random(seed))
    statement = schedule.nest.statement
    is_diagonal = statement.target.axes != statement.target.indices
    if case.target.size and not (needs_check(statement) or (case.target.format and is_diagonal)):
        as_on(schedule, Hardware(*sizes))()
        case.check()
