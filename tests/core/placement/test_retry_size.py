"""The size that `run --retry` asks for after an OOM."""

import pytest

from gpuroom_core.placement.sizing import retry_size_bytes
from gpuroom_core.units import GIB


@pytest.mark.parametrize(
    ("asked_gib", "needed_gib", "usable_gib", "expected_gib"),
    [
        (8, 8, 24, 14),  # many small requests show only that the cap was reached
        (8, 12.5, 24, 14),  # one large request
        (8, 18, 24, 20),
        (1, 1, 24, 1.75),
        (8, 6, 24, 8),  # a neighbour took the room, so the same size is right
        (14, 14, 24, 21),  # a smaller step, so that it need not wait for the whole GPU
        (16, 16, 24, 20),
        (20, 20, 24, 24),  # the whole GPU
        (8, 23.9, 24, 24),
        (8, 25, 24, None),
        (24, 24, 24, None),
        (24, 24, 80, 42),
    ],
)
def test_the_next_size(asked_gib: float, needed_gib: float, usable_gib: float, expected_gib: float | None) -> None:
    size_bytes = retry_size_bytes(int(asked_gib * GIB), int(needed_gib * GIB), int(usable_gib * GIB))
    assert size_bytes == (expected_gib and expected_gib * GIB)
