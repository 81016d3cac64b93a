from collections import Counter

import pytest

from turnkeeper.providers.link.pacing import PIPE_BYTES, Pace, Rounds

LINE = 150


def flood(lines_a_second, waking):
    """A second of it, from an agent that takes `waking` seconds to go on after its pipe was full.

    Returns the share of the lines that it could write, and the number of reads.
    """
    pace, now, read_at, awake_at, written, reads = Pace(), 0, 0, 0, 0, 0
    while now < 1:
        if reads == 10:
            read_at += PIPE_BYTES / LINE / lines_a_second  # The daemon is late, once.
        since, now = max(now, awake_at), max(read_at, now + 0.0002, awake_at + 1 / lines_a_second)
        lines = min(max(1, round((now - since) * lines_a_second)), PIPE_BYTES // LINE)
        if lines == PIPE_BYTES // LINE:
            awake_at = now + waking
        read_at, written, reads = pace.next_read(now, lines, lines * LINE), written + lines, reads + 1
    return written / (now * lines_a_second), reads


@pytest.mark.parametrize("waking", [0, 0.001, 0.005])
@pytest.mark.parametrize("rate", [10_000, 50_000, 150_000])
def test_pauses_make_reads_large_and_do_not_hold_the_agent_up(rate, waking):
    share, reads = flood(rate, waking)
    assert share > 0.95 and reads < 50 + 2 * rate * LINE / PIPE_BYTES


def test_output_at_a_models_speed_is_read_at_once():
    pace = Pace()
    assert all(pace.next_read(n / 500, 1, LINE) == n / 500 for n in range(500))


def test_many_streams_are_read_in_rounds_of_bounded_size_and_a_few_at_once():
    rounds, links = Rounds(), [object() for _ in range(200)]
    assert {rounds.next_read(link, 0) for link in links[:4] * 10} == {0}
    for link in links:
        rounds.next_read(link, 0)
    sizes = Counter(rounds.next_read(link, 0.6) for link in links)
    assert (len(sizes), max(sizes.values())) == (10, 20) and 0.6 < min(sizes) < max(sizes) < 0.95
    assert rounds.next_read(links[0], 2) == 2, "the others have gone quiet"


def test_agent_that_fills_its_pipe_with_a_few_long_lines_does_not_wait_for_a_round():
    pace = Pace()
    pace.next_read(0, 1, 100)
    assert pace.unhurried
    assert pace.next_read(0.25, 60, PIPE_BYTES) == 0.25 and not pace.flooding and not pace.unhurried
