"""Whatever the distributions and the schedule say, the answer is NumPy's."""

import itertools
import random
from dataclasses import replace
from unittest.mock import patch

import pytest
from effort import some_of
from hypothesis import given, settings
from hypothesis import strategies as st
from random_cases import (
    check_automatic_schedule,
    check_random_schedule,
    random_case,
    random_command,
    random_machine,
    random_schedule,
)

import distal_legate as dl
from distal_legate.leaves import leaf
from distal_legate.leaves.llvm.processor import host
from distal_legate.notation.index import Index

generators = st.integers(0, 2**32).map(random.Random)


@settings(max_examples=some_of(500))
@given(generators)
def test_any_legal_schedule_gives_numpys_answer(rng):
    check_random_schedule(rng)


@settings(max_examples=some_of(100))
@given(generators)
def test_the_cupynumeric_leaf_gives_numpys_answer_under_any_schedule(rng):
    check_random_schedule(rng, "cupynumeric", most_calls=8)


@settings(max_examples=some_of(150))
@given(generators)
def test_slicing_a_leaf_does_not_change_the_answer(rng):
    tiny = replace(host(), l3=64)
    with patch.object(leaf, "MAX_TEMPORARY_BYTES", 64), patch.object(leaf, "host", lambda: tiny):
        rng.choice([check_random_schedule, check_automatic_schedule])(rng)


@settings(max_examples=some_of(200))
@given(generators)
def test_the_automatic_schedule_gives_numpys_answer(rng):
    check_automatic_schedule(rng)


@settings(max_examples=some_of(400))
@given(generators)
def test_an_illegal_command_raises_schedule_error_and_nothing_else(rng):
    machine = random_machine(rng)
    case = random_case(rng, machine)
    schedule = random_schedule(rng, case, machine)
    names = (Index(f"w{n}") for n in itertools.count())
    command, *arguments = random_command(rng, schedule, case, machine, names)
    wrong = [Index("unknown"), "i", None, -1, 2.5, {}, [[]], dl.zeros(3), 1j]
    at = rng.randrange(len(arguments))
    is_new_name = "w" in str(arguments[at])[:2]
    arguments[at] = rng.choice(wrong[is_new_name:])
    before = str(schedule)
    with pytest.raises(dl.ScheduleError, match=rf"^{command}\("):
        getattr(schedule, command)(*arguments)
    assert str(schedule) == before
