import re
from html import unescape
from xml.etree import ElementTree

import numpy as np
import pytest
from programs import under_python
from rich.console import Console

import distal_legate as dl
from distal_legate.display import canvas, picture
from distal_legate.display.grids import Sheet
from distal_legate.display.ownership import dense_ownership
from distal_legate.display.spans import spans_content
from distal_legate.display.text import seconds_text, size_text
from distal_legate.display.traffic import streams_of
from distal_legate.planning.plan import lower
from distal_legate.runtime.timeline import Span

NESTED = dl.Machine(2, each=dl.Machine(2, 2))
PLACEMENTS = [
    ((), "->0", dl.Machine(2)),
    ((5,), "x->x", dl.Machine(4)),
    ((5, 4), "xy->y*", dl.Machine(2, 3)),
    ((5, 4), "xy->x1y", dl.Machine(2, 2, 3)),
    ((4, 7, 3), ["xyz->y", "xyz->yz"], NESTED),
    ((3, 2, 6, 5), "wxyz->zwy", dl.Machine(5, 2, 6)),
]


def matrices(n=12):
    return [dl.zeros((n, n), name=name) for name in "ABC"]


def html(thing):
    return thing._repr_mimebundle_()["text/html"]


def figure_texts(thing):
    """Parsing also shows that the figure is well formed."""
    svg = ElementTree.fromstring(re.search("<svg.*</svg>", html(thing), re.DOTALL)[0])
    return [element.text for element in svg.findall(".//{*}text")]


def cells(thing, **options):
    """The rows of the printed table, below its rule."""
    lines = str(dl.draw(thing, **options)).rpartition("─\n")[2].splitlines()
    return [re.split(r"\s{2,}", line.strip()) for line in lines]


def drawn_axes(paint):
    with canvas._figure(paint) as figure:
        return figure.axes


@pytest.mark.parametrize(("shape", "text", "machine"), PLACEMENTS)
def test_each_element_has_the_owner_whose_piece_holds_it(shape, text, machine):
    T = dl.zeros(shape, distribution=dl.Distribution(text, machine))
    ownership = dense_ownership(T.distribution, shape)
    owners = ownership.owner(np.indices(shape or (1,)).reshape(-1, T.size))
    counts = np.append(np.bincount(owners, minlength=machine.size), 0)
    assert counts[ownership.original].tolist() == T.piece_sizes().ravel().tolist()
    assert "machine" in figure_texts(T)


def test_tiles_have_their_owners_colours_and_names():
    machine = dl.Machine(2, 3)
    T = dl.zeros((5, 4), distribution=dl.Distribution("xy->yx", machine))
    (mesh, *_) = drawn_axes(dl.draw(T)._content().paint)[0].collections
    assert np.allclose(mesh.get_array(), Sheet(machine).colours[[[0, 3], [1, 4], [2, 5]]])
    assert {"0,*", "1,*"} <= set(figure_texts(dl.Distribution("xy->x*", machine)))


def test_a_tensors_table_shows_replicas_and_empty_points():
    rows = cells(dl.Distribution("x->*x", dl.Machine(2, 3)), shape=(4,))
    assert rows[1:5] == [
        ["0,1", "x 2:4", "2"],
        ["0,2", "nothing", "0"],
        ["1,0", "x 0:2", "0,0", "2"],
        ["1,1", "x 2:4", "0,1", "2"],
    ]


@pytest.mark.parametrize("machine", [dl.Machine(37), dl.Machine(3, 2, 5, 2), NESTED])
def test_no_two_points_share_a_place_or_a_colour(machine):
    sheet = Sheet(machine)
    apart = abs(sheet.corners[:, None] - sheet.corners).max(axis=2)
    assert (apart + np.eye(machine.size) >= 1).all()
    assert len(np.unique(sheet.colours, axis=0)) == machine.size


@pytest.mark.parametrize(
    ("algorithm", "patterns"),
    [
        ("summa", ["broadcast to 2", "broadcast to 2"]),
        ("pumma", ["broadcast to 2", "shift"]),
        ("cannon", ["shift", "shift"]),
    ],
)
def test_shifts_and_broadcasts_are_told_apart(algorithm, patterns):
    schedule = getattr(dl.algorithms, algorithm)(*matrices(), dl.Machine(3, 3))
    assert [row[2] for row in cells(schedule, steps=[1])[:-1]] == patterns
    assert {f"step 1: {pattern}" for pattern in patterns} <= set(
        figure_texts(dl.draw(schedule, steps=[1]))
    )


def test_cannons_arrows_point_left_for_b_and_up_for_c():
    cannon = dl.algorithms.cannon(*matrices(), dl.Machine(3, 3))
    for axis, axes in enumerate(drawn_axes(dl.draw(cannon, steps=[1])._content().paint)):
        moves = np.array([np.subtract(*arrow._posA_posB[::-1]) for arrow in axes.patches])
        assert not moves[:, 1 - axis].any()
        assert np.sign(sorted(moves[:, axis])).tolist() == [-1] * 4 + [1] * 2  # two wrap around


def test_the_steps_add_up_to_the_cost():
    A, B, C = matrices(13)
    copied = dl.zeros((13, 13), distribution=dl.Distribution("xy->x*", dl.Machine(3, 4)), name="A")
    for schedule in (
        dl.algorithms.solomonik(A, B, C, dl.Machine(4, 4, 2)),
        dl.algorithms.summa(copied, B, C, dl.Machine(2, 2)),
    ):
        plan, cost = lower(schedule.nest), schedule.cost()
        steps = [stream.at(step) for stream in streams_of(plan) for step in range(plan.steps)]
        assert sum(messages.size.sum() for messages in steps) == cost.bytes_moved
        assert cells(schedule)[-1][1:] == [str(cost.messages), size_text(cost.bytes_moved)]
    assert "copies of A[i, j]" in figure_texts(schedule)


def test_schedules_compare_as_bars_or_as_lines():
    summas = [dl.algorithms.summa(*matrices(100), dl.Machine(q, q)) for q in (4, 1, 2)]
    bars, lines = dl.compare({"one": summas[0]}), dl.compare({"all": iter(summas)})
    assert size_text(summas[0].cost().peak_bytes) in figure_texts(bars)
    traffic = drawn_axes(lines._content().paint)[0].lines[0]
    assert traffic.get_xydata().tolist() == [[1, 0], [4, 40_000], [16, 30_000]]


def test_a_timeline_has_the_tasks_of_its_block():
    A, B, C = matrices()
    kernel = dl.algorithms.summa(A, B, C, dl.Machine(2, 2)).compile()
    kernel()
    with dl.timeline() as run:
        kernel()
    kernel()
    assert re.search(r"A\[i, j\] = B\[i, k\] \* C\[k, j\] +compute +4 ", str(run))
    assert "A[i, j] = B[i, k] * C[k, j]" in figure_texts(run)
    with dl.timeline() as run:
        pass
    assert str(run).startswith("No task ran")


def test_a_timeline_of_many_statements_names_the_longest():
    spans = [Span(f"task {n}", "compute", 0, n, 0, n + 1) for n in range(40)]
    texts = figure_texts(picture.Picture(lambda: spans_content(spans)))
    assert {"task 39", "others"} <= set(texts)
    assert "task 0" not in texts


@pytest.mark.parametrize("name", ["<b>&$\\x$", "[/red]:smile:", "_#202124矩", "\x1b[2J\x00"])
def test_names_stay_text(name):
    A, _, C = matrices()
    summa = dl.algorithms.summa(A, dl.zeros((12, 12), name=name), C, dl.Machine(2, 2))
    shown = name if name.isprintable() else r"\x1b[2J\x00"
    for thing in (dl.draw(summa, steps=[0]), dl.compare({name: [summa, summa]})):
        assert any(text.startswith(shown) for text in figure_texts(thing))
        assert shown in str(thing)
    page = html(dl.zeros(3, name=name))
    assert "<b>" not in page
    assert repr(name) in unescape(page)


def test_a_figure_takes_the_pages_colours_and_ignores_the_users_style():
    import matplotlib as mpl

    with mpl.rc_context({"text.usetex": True, "text.color": "#123456"}):
        page = html(dl.Machine(2))
    assert "currentColor" in page
    assert not re.search(f"{canvas.INK}|#123456|#ffffff|#000000", page)


def test_without_matplotlib_a_notebook_gets_the_table(monkeypatch):
    monkeypatch.setattr(picture, "find_spec", lambda name: None)
    assert "<td>x 0:2</td>" in html(
        dl.zeros(4, distribution=dl.Distribution("x->x", dl.Machine(2)))
    )


def test_rich_prints_things_as_tables():
    console = Console(width=100)
    with console.capture() as captured:
        console.print(dl.explain("ij,jk", *matrices()[:2], machine=dl.Machine(2)), NESTED)
    assert re.search(r"time by the model.*2 x 2 +8", captured.get(), re.DOTALL)


def test_odd_things_draw():
    i, j = dl.indices("i j")
    A, B, C = (dl.zeros(shape) for shape in [(3, 4), (3, 0), (0, 4)])
    many = dl.zeros((2,) * 7, distribution=dl.Distribution("abcdefg->cdefg", dl.Machine(*[2] * 5)))
    hollow = dl.zeros((0, 3), distribution=dl.Distribution("xy->x", dl.Machine(2)))
    assert "16 of 32 slices" in html(many)
    assert "nothing" in html(hollow)
    assert "0 messages" in html(dl.algorithms.summa(A, B, C, dl.Machine(2, 2)))
    assert "for i, j" in html(dl.schedule(A[i, j], 2 * A[i, j]))
    assert "dl.draw" in html(dl.algorithms.summa(*matrices(1024), dl.Machine(64, 64), chunk=1))


def test_a_picture_is_saved(tmp_path):
    dl.draw(NESTED).save(tmp_path / "machine.png")
    assert (tmp_path / "machine.png").read_bytes().startswith(b"\x89PNG")


def test_bad_requests_are_explained():
    summa = dl.algorithms.summa(*matrices(), dl.Machine(2, 2))
    for error, message, call in [
        (TypeError, "not ndarray", lambda: dl.draw(np.ones(2))),
        (TypeError, "no option 'steps'", lambda: dl.draw(NESTED, steps=[0])),
        (TypeError, r"such as \[0, 1\]", lambda: dl.draw(summa, steps=2)),
        (ValueError, "no step 2", lambda: dl.draw(summa, steps=[2])),
        (ValueError, "1 to 16", lambda: dl.draw(summa, steps=[])),
        (ValueError, "names 1", lambda: dl.draw(dl.Distribution("x->x", dl.Machine(2)), shape=())),
        (TypeError, "by name", lambda: dl.compare([summa])),
        (TypeError, "'a' must have", lambda: dl.compare({"a": summa.cost()})),
        (ValueError, "only text", lambda: dl.draw(summa.cost()).save("cost.png")),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_quantities_round_into_the_next_unit():
    assert [size_text(n) for n in (0, 999, 999_999, 1536)] == ["0 B", "999 B", "1 MB", "1.54 kB"]
    assert [seconds_text(t) for t in (2.5e-5, 1234)] == ["25 µs", "1230 s"]


@pytest.mark.slow
def test_large_grids_stay_small_and_start_nothing():
    under_python("""
        import sys
        import distal_legate as dl

        m = dl.Machine(64, 64)
        tiles = dl.Distribution("xy->xy", m)
        A, B, C = (dl.zeros((2**20, 2**20), distribution=tiles) for _ in "ABC")
        assert A._repr_mimebundle_(include=["text/plain"]) == {}
        assert not {"matplotlib", "rich"} & set(sys.modules)
        for thing in (dl.Machine(512, 512), A, dl.algorithms.cannon(A, B, C, m)):
            picture = dl.draw(thing)
            assert 1000 < len(picture._repr_mimebundle_()["text/html"]) < 1_000_000
            assert len(str(picture).splitlines()) < 50
        assert "legate.core" not in sys.modules
    """)
