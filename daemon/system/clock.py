"""The daemon's clock."""

import time

import trio


class MachineClock(trio.abc.Clock):
    """Trio's own clock adds a random offset. Without one, a stored deadline holds for the next daemon too."""

    def start_clock(self) -> None:
        pass

    def current_time(self) -> float:
        return time.monotonic()

    def deadline_to_sleep_time(self, deadline: float) -> float:
        return deadline - time.monotonic()
