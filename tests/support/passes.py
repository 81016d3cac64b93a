"""Counts the work that is done between two passes of the event loop, which no other session can interrupt."""

from collections import Counter

import trio


class Passes(trio.abc.Instrument):
    def __init__(self):
        self._number, self._work = 0, Counter()
        trio.lowlevel.add_instrument(self)

    def before_io_wait(self, timeout):
        self._number += 1

    def count(self, monkeypatch, owner, name):
        """Each call of this function counts as one unit of work."""

        def counted(*arguments, **options):
            self._work[self._number] += 1
            return real(*arguments, **options)

        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, counted)

    @property
    def longest(self):
        return max(self._work.values())

    @property
    def total(self):
        return self._work.total()
