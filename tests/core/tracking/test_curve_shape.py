import pytest

from gpuroom_core.tracking.envelope import LifeCurve, as_curve
from gpuroom_core.tracking.shape import shape_of, slice_curve
from gpuroom_core.units import MIB


@pytest.mark.parametrize(
    ("shape", "mib"),
    [
        ("idle", lambda at: 15),
        ("flat", lambda at: 9_000 + at % 7 * 10),
        ("warmup", lambda at: min(9_000, 2_000 + 10 * at)),
        ("steps", lambda at: 9_000 if at < 2_500 else 14_000),
        ("climb", lambda at: 4_000 + 5 * at),
        ("climb", lambda at: 9_000 + 3 * at - (6_000 if at % 20 else 0)),
        ("spike", lambda at: 23_000 if at == 3_599 else 9_000),
        ("swings", lambda at: 4_000 if at % 30 < 15 else 11_500),
        ("sequence", lambda at: 9_000 if at % 1_200 < 800 else 1),
    ],
)
def test_a_curve_is_named_for_its_shape(shape, mib):
    life = LifeCurve()
    for at in range(3_600):
        life.observe(at, mib(at) * MIB, mib(at) * MIB)

    assert shape_of(as_curve(life.points, 3_600), 24_000 * MIB) == shape


def test_one_point_has_no_shape():
    assert shape_of([(0, MIB, MIB)], None) is None


def test_a_value_applies_until_the_next_point_and_earlier_slices_are_none():
    assert slice_curve([(30, 1, 1), (10, 2, 9), (0, 3, 3)], 4, 40) == [None, (1, 1), (1, 1), (2, 9)]
