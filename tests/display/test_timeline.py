import numpy as np
import pytest
from programs import under_python

import distal_legate as dl
from distal_legate.runtime.timeline import recording


def test_a_recording_has_a_span_for_each_point_of_its_own_launches():
    i, k, ko, ki = dl.indices("i k ko ki")
    y, B = dl.zeros(6, name="y"), dl.tensor(np.ones((6, 6)), name="B")
    columns = dl.schedule(y[i], B[i, k]).distribute([k], [ko], [ki], dl.Machine(3)).compile()
    columns()
    with recording() as spans:
        columns()
    columns()
    dl.wait()
    computing = [span for span in spans if span.kind == "compute"]
    assert sorted(span.point for span in computing) == [0, 1, 2]
    assert {span.label for span in computing} == {"y[i] = B[i, k]"}
    (label,) = {span.label for span in spans if span.kind == "move"}
    assert label == "add partial results"
    assert max(span.end for span in computing) <= max(span.end for span in spans)
    assert all(span.start < span.end for span in spans)


@pytest.mark.parametrize("storage", [{"format": dl.CSR}, {"symmetry": dl.Symmetric(0, 1)}])
def test_a_sparse_or_packed_statement_is_known_by_its_text(storage):
    i, k = dl.indices("i k")
    y, x = dl.zeros(6, name="y"), dl.random(6, name="x")
    B = dl.tensor(np.ones((6, 6)), name="B", **storage)
    with recording() as spans:
        y[i] = B[i, k] * x[k]
        dl.wait()
    assert "y[i] = B[i, k] * x[k]" in {span.label for span in spans}


def test_legate_knows_a_task_by_its_statement_when_it_tracks_provenance():
    program = """
        import distal_legate as dl
        from distal_legate.runtime import tasks

        i, = dl.indices("i")
        y, x = dl.zeros(10**6, name='"y"'), dl.random(10**6, name="x")
        run = tasks.Job.run
        tasks.Job.run = lambda job, context: (print(context.provenance), run(job, context))
        y[i] = 2 * x[i]
        dl.wait()
    """
    lines = under_python(program, env={"LEGATE_CONFIG": "--provenance"}).stdout.splitlines()
    assert lines[-1] == '"y"[i] = c1 * x[i]'
