import itertools
import random
import re
from html import unescape
from xml.etree import ElementTree

import numpy as np
import pytest
from programs import under_python
from random_cases import random_distribution, random_machine
from rich.console import Console
from sparse_cases import random_format, random_sparse_distribution

import distal_legate as dl
from distal_legate.display import canvas, picture
from distal_legate.display.grids import Sheet
from distal_legate.display.ownership import Ownership
from distal_legate.display.pattern import Pattern
from distal_legate.display.spans import spans_content
from distal_legate.display.text import seconds_text, size_text
from distal_legate.display.traffic import streams_of
from distal_legate.planning.plan import lower
from distal_legate.runtime.timeline import TaskSpan
from distal_legate.storage.boxes import Boxes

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


def element_owners(T):
    elements = np.indices(T.shape or (1,)).reshape(-1, T.size).T
    return Ownership(T).owners(Boxes(elements, elements + 1)).reshape(T.shape or (1,))


def owned_counts(T):
    owners, holders = element_owners(T), Ownership(T).holders
    counts = np.bincount(owners[owners >= 0], minlength=len(holders.sizes) + 1)
    return counts[holders.original].tolist()


def mesh_of(thing):
    return drawn_axes(dl.draw(thing)._content().paint)[0].collections[0].get_array()


@pytest.mark.parametrize(("shape", "text", "machine"), PLACEMENTS)
def test_each_element_has_the_owner_whose_piece_holds_it(shape, text, machine):
    T = dl.zeros(shape, distribution=dl.Distribution(text, machine))
    assert owned_counts(T) == T.piece_sizes().ravel().tolist()
    assert "machine" in figure_texts(T)


def test_tiles_have_their_owners_colours_and_names():
    machine = dl.Machine(2, 3)
    T = dl.zeros((5, 4), distribution=dl.Distribution("xy->yx", machine))
    assert np.allclose(mesh_of(T), Sheet(machine).colours[[[0, 3], [1, 4], [2, 5]]])
    assert {"0,*", "1,*"} <= set(figure_texts(dl.Distribution("xy->x*", machine)))


@pytest.mark.parametrize("seed", range(60))
def test_each_drawn_cell_of_a_cyclic_or_packed_tensor_has_one_owner(seed):
    rng = random.Random(seed)
    machine, ndim = random_machine(rng), rng.randint(2, 4)
    make = random_sparse_distribution if machine.ndim == 1 else random_distribution
    texts = make(rng, ndim, machine).texts
    where = dl.Distribution(texts, machine, [rng.choice([None, 1, 2]) for _ in range(ndim)])
    group = rng.choice([dl.Symmetric, dl.Antisymmetric])(
        *rng.sample(range(ndim), rng.randint(2, ndim))
    )
    T = dl.zeros((7,) * ndim, distribution=where, symmetry=rng.choice([group, group, None]))
    assert owned_counts(T) == T.piece_sizes().ravel().tolist()
    ownership, owners = Ownership(T), element_owners(T)
    spans = [
        list(itertools.pairwise([*ownership.cuts(a), ownership.shown[a]])) for a in range(ndim)
    ]
    boxes = np.array(list(itertools.product(*spans)))
    for box, owner in zip(
        boxes, ownership.owners(Boxes(boxes[..., 0], boxes[..., 1])), strict=True
    ):
        assert {*owners[tuple(slice(*span) for span in box)].flat} - {-1} == {owner} - {-1}


def test_a_cyclic_triangle_has_its_owners_and_no_diagonal():
    where = dl.Distribution("xy->yx", dl.Machine(2, 3), block=(1, 2))
    T = dl.zeros((9, 9), distribution=where, symmetry=dl.Antisymmetric(0, 1))
    x, y = np.indices(T.shape)
    colours = Sheet(where.machine).colours[y // 2 % 2 * 3 + x % 3]
    assert np.allclose(mesh_of(T), colours * (x > y)[..., None])
    assert cells(T)[4][:2] == ["1,1", "x 1:2 every 3, y 2:4 every 4, where x > y"]


def test_a_long_cyclic_axis_shows_its_start_with_every_point():
    T = dl.zeros(2**40, distribution=dl.Distribution("x->x", dl.Machine(4), block=8))
    assert np.allclose(mesh_of(T)[0], Sheet(dl.Machine(4)).colours[np.arange(24) % 4])
    assert "only x 0:192 is shown" in html(T)


@pytest.mark.parametrize("seed", range(40))
def test_a_small_pattern_is_drawn_exactly(seed):
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    where = random_sparse_distribution(rng, 2, random_machine(rng))
    format = rng.choice([dl.CSR, dl.CSC, dl.DCSR, dl.COO])
    T = dl.tensor(stored := numbers.random((9, 14)) < 0.3, format=format, distribution=where)
    count, owner, is_mixed = (pattern := Pattern(T)).cells()
    assert np.array_equal(count, stored)
    assert not is_mixed
    counts = np.bincount(owner[stored], minlength=where.machine.size + 1)
    assert counts[pattern.holders.original].tolist() == T.piece_sizes().ravel().tolist()


def test_shares_of_non_zeros_cut_inside_a_row():
    where = dl.Distribution("xy->~(xy)", dl.Machine(2))
    T = dl.tensor([[1, 1, 1], [0, 0, 0], [0, 1, 0]], format=dl.CSR, distribution=where)
    assert Pattern(T).cells().owner.tolist() == [[0, 0, 1], [-1, -1, -1], [-1, 1, -1]]
    assert cells(T)[1] == ["1", "[0, 2] to [2, 1]", "2"]
    assert [row[1] for row in cells(where)] == ["x 0:1, y 0:1", "x 1:2, y 0:1"]


def test_a_large_pattern_is_sampled_and_a_vast_one_keeps_its_corners():
    where = dl.Distribution("xyz->z", dl.Machine(2))
    vast = dl.from_coordinates([[0, 2**60 - 1]] * 3, [1, 2], (2**60,) * 3, distribution=where)
    owner = Pattern(vast).cells().owner
    assert (owner[0, 0], owner[-1, -1], (owner >= 0).sum()) == (0, 1, 2)
    assert {"x", "z", "1.15e+18"} <= set(figure_texts(vast))
    rows = np.arange(2**18).repeat(2)
    two_lines = dl.from_coordinates([rows, rows * (np.arange(2**19) % 2)], rows, (2**18,) * 2)
    count = Pattern(two_lines).cells().values
    assert count[:, 0].all()
    assert count.diagonal().all()
    assert "A sample of" in html(two_lines)


def test_a_format_draws_its_levels():
    assert cells(dl.CSC) == [
        ["0", "1", "Dense", "nothing"],
        ["1", "0", "Compressed", "pos and crd"],
    ]
    assert {"pos 0 2 3 3 6", "crd 0 3 1 0 1 3"} <= set(figure_texts(dl.CSR))
    assert [row[2] for row in cells(dl.COO)] == ["Compressed", "Singleton", "Singleton"]
    for ndim in range(1, 6):
        assert ("<svg" in html(random_format(random.Random(ndim), ndim))) == (ndim < 5)


def test_a_sparse_schedule_shows_each_points_work_and_the_costs_traffic():
    i, j, f, p, outer, inner = dl.indices("i j f p outer inner")
    B, m = dl.tensor(np.tri(8), format=dl.CSR), dl.Machine(2)
    product = dl.schedule(dl.zeros(8)[i], B[i, j] * dl.zeros(8)[j])
    rows = product.distribute([i], [outer], [inner], m)
    shares = product.fuse(i, j, f).pos(f, p, B[i, j]).distribute([p], [outer], [inner], m)
    for schedule, work in ((rows, ["10", "26", "36"]), (shares, ["18", "18", "36"])):
        assert [row[1] for row in cells(schedule)] == work
        assert cells(schedule)[-1][2:] == [size_text(schedule.cost().bytes_moved)] * 2
    assert [row[2] for row in cells(rows)][:2] == ["8 B", "64 B"]  # a word of pos, and the vector
    assert {"products", "26"} <= set(figure_texts(rows))
    with pytest.raises(ValueError, match="takes no steps"):
        dl.draw(rows, steps=[0])


@pytest.mark.parametrize("block", [None, 1, 2])
def test_a_packed_schedules_steps_add_up_to_its_cost(block):
    m, (A, B, _) = dl.Machine(2, 2), matrices()
    where = dl.Distribution("xy->xy", m, block)
    S = dl.zeros((12, 12), symmetry=dl.Symmetric(0, 1), distribution=where, name="S")
    cost = (summa := dl.algorithms.summa(A, S, B, m)).cost()
    assert cells(summa)[-1][1:] == [str(cost.messages), size_text(cost.bytes_moved)]
    assert "2 mirror images" in str(dl.draw(dl.algorithms.summa(S, A, B, m)))


def test_a_tensors_table_shows_replicas_and_empty_points():
    rows = cells(dl.Distribution("x->*x", dl.Machine(2, 3)), shape=(4,))
    assert rows[1:5] == [
        ["0,1", "x 2:4", "2"],
        ["0,2", "nothing", "0"],
        ["1,0", "x 0:2", "0,0", "2"],
        ["1,1", "x 2:4", "0,1", "2"],
    ]


@pytest.mark.parametrize("machine", [dl.Machine(2), dl.Machine(37), dl.Machine(3, 2, 5, 2), NESTED])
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
    spans = [TaskSpan(f"task {n}", "compute", 0, n, 0, n + 1) for n in range(40)]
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
    assert "nothing" in html(dl.zeros((3, 3), format=dl.CSR, distribution=hollow.distribution))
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
        assert "matplotlib" not in sys.modules
        S = dl.from_coordinates([[5, 2**19]] * 2, [1, 2], A.shape, distribution=tiles)
        for thing in (dl.Machine(512, 512), A, S, dl.algorithms.cannon(A, B, C, m)):
            picture = dl.draw(thing)
            assert 1000 < len(picture._repr_mimebundle_()["text/html"]) < 1_000_000
            assert len(str(picture).splitlines()) < 50
        assert "legate.core" not in sys.modules
    """)
