"""The examples in the public docstrings run, and print what they show."""

import doctest
import inspect

import numpy as np
import pytest

import distal_legate as dl

pytestmark = pytest.mark.slow

NAMES = {name: getattr(dl, name) for name in dl.__all__}
NAMES |= {f"linalg.{name}": getattr(dl.linalg, name) for name in dl.linalg.__all__}


def docstrings(thing):
    """Its own, and then those of a class's public members, whose examples go on from that."""
    members = inspect.getmembers(thing) if thing in (dl.Tensor, dl.Schedule) else []
    public = [x for name, x in members if name[0] != "_" and (callable(x) or type(x) is property)]
    return [inspect.getdoc(x) for x in (thing, *public)]


@pytest.mark.parametrize("name", NAMES)
def test_a_public_name_is_described_and_its_examples_run(name):
    texts = docstrings(NAMES[name])
    assert all(texts)
    examples = doctest.DocTestParser().get_doctest(
        "\n\n".join(texts), {"dl": dl, "np": np}, name, None, None
    )
    assert not doctest.DocTestRunner(verbose=False).run(examples).failed
