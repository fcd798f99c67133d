"""Only Legate's decorator takes a task's options, and it fixes the number of the task's stores.

So a task with options is registered once for each number of inputs and outputs.
"""

from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any

from distal_legate.runtime import access


def registered(body: Callable[[Any], None], inputs: int, outputs: int, **keywords: Any) -> Any:
    """The id of a task that takes these stores and one integer, and calls `body(context)`."""
    core = access.legate()
    from legate.core.task import InputStore, OutputStore, task

    def distal_legate(context: Any, **_: object) -> None:
        body(context)

    kinds = {"context": core.TaskContext, "number": int}
    kinds |= {f"input{n}": InputStore for n in range(inputs)}
    kinds |= {f"output{n}": OutputStore for n in range(outputs)}
    distal_legate.__signature__ = Signature(  # type: ignore[attr-defined]
        [
            Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, annotation=x)
            for name, x in kinds.items()
        ]
    )
    return task(**keywords)(distal_legate).task_id
