"""Random numbers that are a function of position, so that any tiling gives the same tensor."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Words = NDArray[np.uint64]


def fill_uniform(
    out: NDArray[Any], coordinates: Sequence[NDArray[np.int64]], shape: tuple[int, ...], key: Words
) -> None:
    """`coordinates` broadcast to `out`, and say where its elements lie in a tensor of `shape`."""
    terms = (at * math.prod(shape[axis + 1 :]) for axis, at in enumerate(coordinates))
    position = np.asarray(sum(terms), np.uint64)
    parts = (out.real, out.imag) if out.dtype.kind == "c" else (out,)
    bits = int(np.finfo(out.dtype).nmant) + 1
    for part, stream in zip(parts, key, strict=False):
        part[...] = (_split_mix(position, stream) >> np.uint64(64 - bits)) * 2.0**-bits


def _split_mix(position: Words, seed: np.uint64) -> Words:
    """That element of the SplitMix64 sequence (Steele, Lea and Flood)."""
    words = position * np.uint64(0x9E3779B97F4A7C15) + seed
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        words ^= words >> np.uint64(shift)
        words *= np.uint64(multiplier)
    return words
