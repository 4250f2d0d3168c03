"""Chaining futures, and collecting them in order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future


def forward[A, B](source: Future[A], target: Future[B], convert: Callable[[A], B]) -> None:
    """End `target` as `source` ends, with its result converted."""

    def settle(_: Future[A]) -> None:
        try:
            target.set_result(convert(source.result()))
        except Exception as error:
            target.set_exception(error)

    source.add_done_callback(settle)


def in_order[T](weighted: Iterable[tuple[Future[T], int]], window: int) -> Iterator[T]:
    """Yield results in order, drawing further futures while their weights are below `window`."""
    pending: deque[tuple[Future[T], int]] = deque()
    in_flight = 0
    for future, weight in weighted:
        pending.append((future, weight))
        in_flight += weight
        while in_flight >= window:
            oldest, freed = pending.popleft()
            in_flight -= freed
            yield oldest.result()
    while pending:
        yield pending.popleft()[0].result()
