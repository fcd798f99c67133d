"""NumPy's contraction functions, on the compiler."""

from distal_legate.einsum import originals
from distal_legate.einsum.products import matmul, tensordot, transpose
from distal_legate.einsum.summation import einsum, einsum_path, explain
from distal_legate.tensor.operators import OVERRIDES

for _function in (einsum, einsum_path, matmul, tensordot, transpose):
    # Under its own key too, for look-ups such as OVERRIDES[np.einsum] once it has NumPy's place.
    OVERRIDES[getattr(originals, _function.__name__)] = OVERRIDES[_function] = _function

__all__ = ["einsum", "einsum_path", "explain", "matmul", "tensordot", "transpose"]
