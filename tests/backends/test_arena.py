import itertools

from hypothesis import given
from hypothesis import strategies as st

from tfrt.backends.cpu.arena import Arena


@given(st.lists(st.tuples(st.integers(1, 5000), st.integers(0, 9)), max_size=60))
def test_live_buffers_are_aligned_and_never_overlap(requests):
    arena, live = Arena(), []
    for size, victim in requests:
        if victim < len(live):
            arena.release(live.pop(victim)[0])
        start = arena.take(size)
        live.append((start, start + size))
        assert start % 64 == 0 and start + size <= arena.size
        assert all(a[1] <= b[0] for a, b in itertools.pairwise(sorted(live)))


def test_a_chain_needs_two_buffers():
    arena = Arena()
    previous = arena.take(1024)
    for _ in range(50):
        current = arena.take(1024)
        arena.release(previous)
        previous = current
    assert arena.size == 2048
