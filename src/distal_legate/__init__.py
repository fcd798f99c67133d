"""A distributed tensor algebra compiler on Legate. Importing it starts nothing."""

from distal_legate import algorithms, linalg
from distal_legate.arrays.datatypes import namespace_info as __array_namespace_info__  # noqa: F401
from distal_legate.arrays.namespace import *  # noqa: F403
from distal_legate.compiler.automatic.scheduler import automatic
from distal_legate.compiler.graph.recording import wait
from distal_legate.compiler.schedule import Schedule, schedule
from distal_legate.display import compare, draw, timeline
from distal_legate.einsum import einsum, einsum_path, explain, matmul, tensordot, transpose
from distal_legate.integrations.numpy_patch import patch_numpy
from distal_legate.io import read, write
from distal_legate.notation.distribution import Distribution
from distal_legate.notation.formats import COO, CSC, CSF, CSR, DCSR, Format
from distal_legate.notation.index import indices
from distal_legate.notation.levels import Compressed, Dense, Singleton
from distal_legate.notation.machine import Machine
from distal_legate.notation.symmetry import Antisymmetric, Symmetric
from distal_legate.options import options
from distal_legate.planning.network import Network
from distal_legate.runtime.exchange import rank, rank_count
from distal_legate.runtime.gathering import GatherWarning
from distal_legate.runtime.startup import start
from distal_legate.scheduling.nest import ScheduleError
from distal_legate.tensor.creation import from_function, random, tensor, zeros
from distal_legate.tensor.functions import conj, where
from distal_legate.tensor.methods import API_VERSIONS as _API_VERSIONS
from distal_legate.tensor.projection import antisymmetrize, symmetrize
from distal_legate.tensor.sparse_creation import from_coordinates
from distal_legate.tensor.tensor import Tensor

__version__ = "0.3.0"
__array_api_version__ = _API_VERSIONS[-1]

# The array functions are left out, or `import *` would replace the built-in sum, min and abs.
__all__ = [
    "COO",
    "CSC",
    "CSF",
    "CSR",
    "DCSR",
    "Antisymmetric",
    "Compressed",
    "Dense",
    "Distribution",
    "Format",
    "GatherWarning",
    "Machine",
    "Network",
    "Schedule",
    "ScheduleError",
    "Singleton",
    "Symmetric",
    "Tensor",
    "algorithms",
    "antisymmetrize",
    "automatic",
    "compare",
    "conj",
    "draw",
    "einsum",
    "einsum_path",
    "explain",
    "from_coordinates",
    "from_function",
    "indices",
    "linalg",
    "matmul",
    "options",
    "patch_numpy",
    "random",
    "rank",
    "rank_count",
    "read",
    "schedule",
    "start",
    "symmetrize",
    "tensor",
    "tensordot",
    "timeline",
    "transpose",
    "wait",
    "where",
    "write",
    "zeros",
]
