"""PageRank of a graph, compiled once and launched many times, checked against SciPy.

It takes a Matrix Market file, and otherwise makes a random graph. The size of entry [i, j] is the
weight of a link from i to j. The ranks are the solution of x = 1 + P x, scaled to add up to 1,
where P passes on 85% of a page's rank along its links.
"""

import argparse
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse
from arguments import at_least, read_or_exit

import distal_legate as dl

DAMPING = 0.85
#: Each step shrinks the error by the damping at least, so these leave under 1e-10 of it.
STEPS = 144


def pagerank(A: dl.Tensor) -> np.ndarray:
    """`A` is best stored by columns, so that each page gathers from its links."""
    i, j = dl.indices("i j")
    weights = abs(A)
    shares = shares_of(weights.sum(axis=1))
    P = dl.zeros(A.shape, format=A.format)
    P[i, j] = weights[i, j] * shares[i]

    # Two vectors take turns, and nothing waits until the result is read.
    x, y = dl.ones(len(A)), dl.zeros(len(A))
    there, back = (
        dl.automatic(dl.schedule(new[j], 1 + P[i, j] * old[i])).compile()
        for new, old in ((y, x), (x, y))
    )
    for _ in range(STEPS // 2):
        there()
        back()
    return (x / dl.sum(x)).numpy()


def scipy_pagerank(a: scipy.sparse.csc_array) -> np.ndarray:
    weights = abs(a)
    p = weights.T @ scipy.sparse.diags_array(shares_of(weights.sum(axis=1)))
    x = np.ones(a.shape[0])
    for _ in range(STEPS):
        x = p @ x
        x += 1
    return x / x.sum()


def shares_of(outgoing: dl.Tensor | np.ndarray) -> dl.Tensor | np.ndarray:
    return DAMPING / np.where(outgoing, outgoing, np.inf)


def random_graph(pages: int, links: int) -> dl.Tensor:
    """A few pages get most of the links."""
    ends = pages * np.random.default_rng(0).random((2, links)) ** [[1], [3]]
    return dl.from_coordinates(ends.astype(int), np.ones(links), (pages, pages), format=dl.CSC)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", type=Path)
    parser.add_argument("--pages", type=at_least(2), default=100_000, help="of the random graph")
    parser.add_argument("--links", type=at_least(1), default=1_000_000, help="of the random graph")
    options = parser.parse_args()

    if options.path is None:
        A = random_graph(options.pages, options.links)
    else:
        A = read_or_exit(options.path, format=dl.CSC)
    if A.shape[0] != A.shape[1]:
        raise SystemExit(f"A graph's matrix is square, and {options.path} has the shape {A.shape}.")
    ranks = pagerank(A)
    # SciPy reads the file for itself, so that a misread one would show.
    links = A.scipy() if options.path is None else scipy.io.mmread(options.path)
    expected = scipy_pagerank(scipy.sparse.csc_array(links))
    best = ranks.argmax()
    print(
        f"Page {best + 1} has the top rank {ranks[best]:.10f}, and SciPy's is {expected[best]:.10f}"
    )
    if not np.allclose(ranks, expected, rtol=1e-9, atol=0):
        raise SystemExit("The ranks differ.")


if __name__ == "__main__":
    main()
