"""How long to pause between tries."""

from collections.abc import Iterator


def backoff(first: float, longest: float) -> Iterator[float]:
    """Pauses that double from `first` up to `longest`, without end."""
    while True:
        yield first
        first = min(2 * first, longest)
