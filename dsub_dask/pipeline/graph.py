"""Tasks and values on their way to a cluster.

The client and the scheduler each hold back a message that follows another by less than 10 ms. A task
therefore waits here until a stage needs it, and goes out in that stage's graph.
"""

import contextlib
import pickle
import threading
import warnings
from collections.abc import Callable, Sequence
from compression import zstd
from dataclasses import dataclass
from typing import Any, Self

import cloudpickle
import distributed
import numpy as np
from dask.task_spec import List, Task, TaskRef

from dsub_dask.methods.threads import one_blas_thread

type Key = tuple[str, int]

# Names, positions and labels shrink severalfold at a level that is quicker than a network.
_COMPRESSION_LEVEL = -1

# A larger array travels as it is, so that no process holds it twice.
_LARGEST_PACKED_BYTES = 16 << 20

# On a worker, by the number of tasks that may run at once. Dask's own resources would do this only on
# workers that were started with them.
_turns: dict[int, threading.Semaphore] = {}


class Parcel:
    """A value that is pickled and compressed once. The scheduler and the workers pass it on unopened."""

    def __init__(self, packed: bytes, large: list[np.ndarray]) -> None:
        self._packed, self._large = packed, large
        self._opened: list[Any] = []
        self._lock = threading.Lock()

    @classmethod
    def of(cls, value: Any) -> Self:
        large: list[np.ndarray] = []

        def is_packed(buffer: pickle.PickleBuffer) -> bool:
            if buffer.raw().nbytes <= _LARGEST_PACKED_BYTES:
                return True
            large.append(np.frombuffer(buffer.raw(), np.uint8))
            return False

        pickled = cloudpickle.dumps(value, buffer_callback=is_packed)
        return cls(zstd.compress(pickled, _COMPRESSION_LEVEL), large)

    def open(self) -> Any:
        """The tasks of one process get one object, and so share what it caches."""
        with self._lock:
            if not self._opened:
                self._opened.append(pickle.loads(zstd.decompress(self._packed), buffers=self._large))
        return self._opened[0]

    def __reduce__(self) -> tuple[type, tuple]:
        return type(self), (self._packed, self._large)

    def __sizeof__(self) -> int:
        """Dask places tasks by what a transfer would cost."""
        return len(self._packed) + sum(map(len, self._large))


@dataclass(frozen=True, eq=False)
class _Work:
    """A call, less the arguments at `places`, which other tasks give. Dask does not look inside."""

    key: Key
    function: Callable[..., Any]
    arguments: list[Any]
    places: list[int]
    at_once: int | None

    def __call__(self, *results: Any) -> Any:
        arguments = list(self.arguments)
        for place, result in zip(self.places, results, strict=True):
            arguments[place] = result.open() if isinstance(result, Parcel) else result
        limit = self.at_once
        turn = _turns.setdefault(limit, threading.Semaphore(limit)) if limit else contextlib.nullcontext()
        with turn, one_blas_thread():
            return self.function(*arguments)

    def __dask_tokenize__(self) -> Key:
        return self.key


class Node:
    """One task. An argument that is a node or a future, or a list of those, arrives as its result.

    Attributes
    ----------
    future : Future or None
        None until the task is sent. The result lives as long as the node.
    """

    def __init__(
        self, key: Key, function: Callable[..., Any], arguments: Sequence[Any], at_once: int | None = None
    ) -> None:
        self.key = key
        self.future: Any = None
        self._needs: list[Any] = []
        plain, references = list(arguments), {}
        for place, argument in enumerate(arguments):
            is_list = isinstance(argument, list) and len(argument) > 0
            handles = argument if is_list else [argument]
            if isinstance(handles[0], Node | distributed.Future):
                keys = [TaskRef(handle.key) for handle in handles]
                plain[place], references[place] = None, List(*keys) if is_list else keys[0]
                self._needs += handles
        self._task = Task(key, _Work(key, function, plain, list(references), at_once), *references.values())

    @staticmethod
    def send(client: distributed.Client, nodes: Sequence[Node]) -> list[distributed.Future]:
        """Send `nodes` and the unsent ones that they need as one graph; return the new futures."""
        unsent, stack = {}, list(nodes)
        while stack:
            if isinstance(node := stack.pop(), Node) and node.future is None and node.key not in unsent:
                unsent[node.key] = node
                stack += node._needs
        if not unsent:
            return []
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            futures = client.get({key: node._task for key, node in unsent.items()}, list(unsent), sync=False)
        for node, future in zip(unsent.values(), futures, strict=True):
            node.future = future
            del node._task, node._needs  # The workers may now drop what only this task needed.
        return futures
