"""Variables: what tensors hold. A tensor and its views share one."""

from collections.abc import Hashable
from typing import Any

from distal_legate.compiler.graph.signatures import Signature
from distal_legate.runtime.failures import Failure, report


class Variable:
    """Its values exist, or are the result of a recorded operation, or were lost to an exception."""

    #: The last graph that it took part in, and its present value there.
    graph: Any = None
    number = -1
    failure: Failure | None = None
    #: Whether something else holds its contents, which must then be kept up to date.
    is_pinned = False
    #: Its kind, while it may turn out to have been stored in vain.
    kind: Hashable = None
    #: What copies of its values were marked with. Whatever may write it makes this None.
    stamp: object = None

    def __init__(self, signature: Signature, contents: Any = None) -> None:
        self.signature = signature
        #: None while it is pending, and once it is lost.
        self.contents = contents

    def lost(self) -> BaseException:
        assert self.failure is not None
        return report(self.failure)
