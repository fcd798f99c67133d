"""Functions that differ between ranks are told apart, and no others."""

import json

import pytest
from programs import needs_ranks, on_ranks, under_python

# Run once for each value of `r`, under different seeds of the hash.
FUNCTIONS = """
    import argparse, collections, dataclasses, functools, json, logging, operator, os, sys
    import threading, types
    import numba, numpy as np, scipy.interpolate, scipy.sparse
    import distal_legate as dl
    from distal_legate.runtime import fingerprints

    r = int(sys.argv[1])
    scale, table = 1.0 + r, np.zeros(100_000)
    table[77_777] = r
    options = argparse.Namespace(rank=r, size=3)
    settings = {"rank": r, "size": 3, "inner": [options]}
    module = types.ModuleType("mine")
    module.rank, module.size = r, 3
    Pair = collections.namedtuple("Pair", "rank size")
    pair, words = Pair(r, 3), {"a", "b", "c", "d", frozenset("xyz")}
    calls, cache, count, lock = [r], {r: r}, r, threading.Lock()
    log, file = logging.getLogger(f"rank {r}"), open(f"log{r}", "w")
    spline = lambda y: scipy.interpolate.CubicSpline([0, 1, 2], [0, y, 0])
    matrix, generator = scipy.sparse.csr_array([[r + 1.0]]), np.random.default_rng(r)
    T, padded = dl.zeros(3), np.ones(3, np.longdouble)
    loop = [1]
    loop.append(loop)

    def closure(c):
        return lambda v: v * c

    def helper(v):
        return v * scale

    def decorated(c):
        @functools.wraps(np.sin)
        def wrapper(v):
            return np.sin(v) * c
        return wrapper

    def recursive(v, n=3):
        return recursive(v, n - 1) if n else v

    def counting(v):
        global count
        count += 1
        calls.append(v.size)
        with lock:
            cache[len(v) + 1] = cache.get(len(v), 0)
        log.info("called")
        file.write("called")
        return v

    def storing(out, x):
        out[r] += x

    def tallying(v):
        settings["size"] += 1
        return v * settings["rank"]

    @dataclasses.dataclass
    class Model:
        weight: float
        rank: int = r
        calls: int = r
        def __call__(self, v):
            self.calls += 1
            return self.apply(v)
        def apply(self, v):
            return [x * self.doubled for x in v]
        @property
        def doubled(self):
            return 2 * self.weight
        @classmethod
        def of_class(cls, v):
            return v * cls.rank

    class Child(Model):
        def __call__(self, v):
            return super().__call__(v)

    class Slotted:
        __slots__ = ("c",)
        def __init__(self, c):
            self.c = c
        def apply(self, v):
            return v * self.c

    def used(jitted):
        if r:
            jitted(1.0)
        return jitted

    def cases(c):
        model, curve = Model(c), spline(c)
        return {
            "closure": closure(c),
            "nested closure": closure(closure({"c": [c]})),
            "default": lambda v, c=c: v * c,
            "keyword": lambda v, *, c=c: v * c,
            "partial": functools.partial(np.multiply, c),
            "partial's keyword": functools.partial(np.clip, a_min=0, a_max=c),
            "method": Model(c).apply,
            "slots": Slotted(c).apply,
            "object": Model(c),
            "object in a closure": lambda v: model(v),
            "library's object": spline(c),
            "library's method": lambda v: curve.derivative()(v),
            "builtin method": np.array([c]).dot,
            "slot wrapper": c.__mul__,
            "methodcaller": operator.methodcaller("clip", c),
            "polynomial": np.polynomial.Polynomial([0, c]),
            "decorated": decorated(c),
            "cached": functools.cache(closure(c)),
            "vectorize": np.vectorize(closure(c)),
            "frompyfunc": np.frompyfunc(closure(c), 1, 1),
            "njit": used(numba.njit(closure(c))),
            "Numba's ufunc": numba.vectorize(closure(c)),
        }

    different = cases(scale) | {
        "code": (lambda v: v + 1, lambda v: v - 1)[r],
        "constant": (lambda v: v + 1, lambda v: v + 2)[r],
        "ufunc": (np.sin, np.tan)[r],
        "global": helper,
        "global of a helper": lambda v: [helper(x) for x in v],
        "one element": lambda v: table[v],
        "attribute": lambda v: v * options.rank,
        "item": lambda v: v * settings["inner"][0].rank,
        "any item": lambda v: settings.get(v),
        "module": lambda v: v * module.rank,
        "field": lambda v: v * pair.rank,
        "class": lambda v: v * Model.rank,
        "class method": Model.of_class,
        "inherited": Child(scale, 0, 0),
        "sparse": lambda v: matrix @ v,
        "generator": lambda v: v + generator.random(),
        "leaf": lambda out, x: out.__iadd__(scale * x),
        "subscript of a store": storing,
        "chained comparison": lambda v: scale < v < 9,
        "beside its own state": tallying,
    }
    same = cases(2.0) | {
        "attribute": lambda v: v * options.size,
        "item": lambda v: v * settings["size"] * settings["inner"][0].size,
        "module": lambda v: v * module.size,
        "field": lambda v: v * pair.size,
        "shape": lambda v: v * table.shape[0] * T.shape[0],
        "sets": lambda v: v in words or v in {"p", "q", "r"},
        "own state": counting,
        "recursive": recursive,
        "cycle": lambda v: len(loop),
        "padding": lambda v: v * padded,
        "library": lambda v: np.exp(v) * len(os.environ.get("HOME")),
        "tensor": lambda v: (v, T)[0],
    }
    digests = lambda group: {k: repr(fingerprints.of_parts(f)) for k, f in group.items()}
    print(json.dumps([digests(different), digests(same)]))
"""


def test_digests_differ_between_processes_exactly_where_the_functions_do():
    (different, same), (other_different, other_same) = (
        json.loads(under_python(FUNCTIONS, args=[r], env={"PYTHONHASHSEED": str(r)}).stdout)
        for r in range(2)
    )
    assert [name for name in different if different[name] == other_different[name]] == []
    assert [name for name in same if same[name] != other_same[name]] == []


@needs_ranks
@pytest.mark.slow
def test_ranks_refuse_functions_that_differ_where_no_sample_would_show_it():
    program = """
        import numpy as np
        import pytest
        import distal_legate as dl

        scale, sizes = 1.0 + dl.rank(), []
        rows = dl.Distribution("xy->x", dl.Machine(2))
        S = dl.tensor(np.eye(40), format=dl.CSR, distribution=rows)
        with pytest.raises(ValueError, match="on rank 1 as on rank 0: `scale` differs"):
            S.map(lambda v: np.where(v > 5, scale, v))
        with pytest.raises(ValueError, match="`scale` differs"):
            dl.from_function(lambda i: np.where(i == 54_321, scale, 0), 100_000)
        with pytest.raises(ValueError, match="function returns is not the same"):
            S.map(lambda v: v * (1 + dl.rank()))

        def honest(v):
            sizes.append((dl.rank(), v.size))
            return 2 * v

        for _ in range(2):
            np.testing.assert_array_equal(S.map(honest).numpy(), 2 * np.eye(40))
    """
    on_ranks(2, program)
