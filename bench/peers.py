"""The other libraries' einsums. Each takes its operands in its own form before it is timed."""

from importlib.util import find_spec

import numpy as np

import distal_legate as dl


def _numpy(subscripts, arrays, out):
    return lambda: np.einsum(subscripts, *arrays, out=out, optimize=True)


def _torch(subscripts, arrays, out):
    """It has no `out=`, and its result may be a permuted view. That is copied to `out`."""
    import torch

    tensors = [torch.from_numpy(array) for array in arrays]
    if out is None:
        return lambda: torch.einsum(subscripts, *tensors)
    target = torch.from_numpy(out)
    return lambda: target.copy_(torch.einsum(subscripts, *tensors))


def _cupynumeric(subscripts, arrays, out):
    if len(set(filter(str.isalpha, subscripts))) > 6:  # it would abort the process
        return None
    dl.start()
    import cupynumeric

    resident = [cupynumeric.array(array) for array in arrays]
    target = None if out is None else cupynumeric.empty(out.shape, out.dtype)

    def call():
        result = cupynumeric.einsum(subscripts, *resident, out=target, optimize=True)
        dl.wait()
        return result

    return call


def _pytblis(subscripts, arrays, out):
    import pytblis

    return lambda: pytblis.einsum(subscripts, *arrays, out=out, optimize=True)


PEERS = {"numpy": _numpy, "torch": _torch, "cupynumeric": _cupynumeric, "pytblis": _pytblis}


def installed():
    if find_spec("pytblis"):
        import pytblis  # noqa: F401 (loaded after cuPyNumeric's own TBLIS, it computes nothing)
    return [name for name in PEERS if find_spec(name)]
