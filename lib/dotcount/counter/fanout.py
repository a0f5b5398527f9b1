"""Doing the same work on many items: here, or on the workers of a Dask scheduler.

Workers only compute. Their answers come back to the one process that writes files, so a worker that dies leaves
nothing half-written, and Dask gives its item to another.
"""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from queue import Empty, SimpleQueue
from typing import Any

import torch

from dotcount.errors import InputError, first_few, say

CONNECT_SECONDS = 10
WORKER_WAIT_SECONDS = 30
POLL_SECONDS = 1  # how often to look for workers that have come or gone


def fan_out[Item, Answer](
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


def _on_threads[Item, Answer](
    work: Callable[[Item], Answer], items: Sequence[Item], threads: int
) -> Generator[tuple[Item, Answer], None, None]:
    """Several items at once with fewer cores each, since decoding and drawing an image use only one."""
    cores = torch.get_num_threads()
    running: deque[tuple[Item, Future[Answer]]] = deque()
    try:
        with ThreadPoolExecutor(
            threads, initializer=torch.set_num_threads, initargs=(max(1, cores // threads),)
        ) as pool:
            for item in items:
                running.append((item, pool.submit(work, item)))
                if len(running) > threads:
                    oldest, future = running.popleft()
                    yield oldest, future.result()
            for item, future in running:
                yield item, future.result()
    finally:
        torch.set_num_threads(cores)


def _on_dask[Item, Answer](
    work: Callable[[Item], Answer], items: Sequence[Item], scheduler: str, go_on: Callable[[], bool]
) -> Generator[tuple[Item, Answer], None, None]:
    if not items:
        return
    with _connect(scheduler) as client:
        from distributed import KilledWorker

        shared = client.submit(_Parcel, work, pure=False)  # sent once, and rebuilt if its worker dies
        waiting = deque(items)
        running: dict[Any, Item] = {}
        finished: SimpleQueue[Any] = SimpleQueue()
        fatal = []
        while running or (waiting and go_on()):
            workers = _wait_for_worker(client, scheduler)
            while waiting and len(running) < workers and go_on():
                future = client.submit(_Parcel.apply, shared, waiting[0], pure=False)
                running[future] = waiting.popleft()
                future.add_done_callback(finished.put)
            try:
                future = finished.get(timeout=POLL_SECONDS)
            except Empty:
                continue
            item = running.pop(future)
            try:
                yield item, future.result()
            except KilledWorker:
                fatal.append(str(item))
    if fatal:
        raise InputError(f"every worker that tried {first_few(fatal)} died, most likely by running out of memory")


def _connect(scheduler: str) -> Any:
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError("--scheduler needs Dask: install dotcount with its `dask` extra") from error
    try:
        return Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {scheduler} ({error})") from error


def _wait_for_worker(client: Any, scheduler: str) -> int:
    """The number of workers, once there is one."""
    if workers := len(client.nthreads()):
        return workers
    say(f"The Dask scheduler at {scheduler} has no worker; waiting up to {WORKER_WAIT_SECONDS} s for one.")
    try:
        client.wait_for_workers(1, timeout=WORKER_WAIT_SECONDS)
    except TimeoutError as error:
        raise InputError(f"no worker came; start one with `dask worker {scheduler}`, and run again") from error
    return 1


class _Parcel:
    """Holds the work on the cluster, so that Dask treats it as data."""

    def __init__(self, work: Callable[[Any], Any]) -> None:
        self.work = work

    def apply(self, item: Any) -> Any:
        return self.work(item)
