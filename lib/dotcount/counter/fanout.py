"""Doing the same work on many items: here, or on the workers of a Dask scheduler.

Workers only compute. Their answers come back to the one process that writes files, so a worker that dies leaves
nothing half-written, and Dask gives its item to another.
"""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import Any, TypeVar

import torch

from dotcount.errors import InputError

Item = TypeVar("Item")
Answer = TypeVar("Answer")


def fan_out(
    work: Callable[[Item], Answer],
    items: Sequence[Item],
    scheduler: str | None = None,
    threads: int = 1,
    go_on: Callable[[], bool] = lambda: True,
) -> Generator[tuple[Item, Answer], None, None]:
    """Yield each item with its answer. No new item is started once `go_on` says no."""
    if scheduler:
        yield from _on_dask(work, items, scheduler, go_on)
    elif threads > 1 and len(items) >= 2 * threads:
        yield from _on_threads(work, items, threads)
    else:
        yield from ((item, work(item)) for item in items if go_on())


def _on_threads(
    work: Callable[[Item], Answer], items: Sequence[Item], threads: int
) -> Generator[tuple[Item, Answer], None, None]:
    """Several items at once with fewer cores each, since decoding and drawing an image use only one."""
    cores = torch.get_num_threads()
    running: deque[tuple[Item, Future[Answer]]] = deque()
    try:
        with ThreadPoolExecutor(
            threads, initializer=torch.set_num_threads, initargs=(max(1, cores // threads),)
        ) as pool:
            for n, item in enumerate(items, 1):
                running.append((item, pool.submit(work, item)))
                while len(running) > (threads if n < len(items) else 0):
                    oldest, future = running.popleft()
                    yield oldest, future.result()
    finally:
        torch.set_num_threads(cores)


def _on_dask(
    work: Callable[[Item], Answer], items: Sequence[Item], scheduler: str, go_on: Callable[[], bool]
) -> Generator[tuple[Item, Answer], None, None]:
    try:
        from distributed import Client, as_completed
    except ImportError as error:
        raise InputError("--scheduler needs Dask: install dotcount with its `dask` extra") from error
    try:
        client = Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {scheduler} ({error})") from error
    with client:
        client.wait_for_workers(1)
        shared = client.submit(_Parcel, work, pure=False)  # sent once, and rebuilt if its worker dies
        running: dict[Any, Item] = {}
        waiting, arrivals = iter(items), as_completed(loop=client.loop)
        while True:
            room = max(1, len(client.nthreads())) - len(running) if go_on() else 0
            for item in islice(waiting, max(room, 0)):
                running[future := client.submit(_Parcel.apply, shared, item, pure=False)] = item
                arrivals.add(future)
            if not running:
                return
            future = next(arrivals)
            yield running.pop(future), future.result()


class _Parcel:
    def __init__(self, work: Callable[[Any], Any]) -> None:
        self.work = work

    def apply(self, item: Any) -> Any:
        return self.work(item)
