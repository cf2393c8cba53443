import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuroom_core.errors import GpuroomError
from gpuroom_core.text import printable
from gpuroom_core.units import GIB, MAX_BYTES, MAX_DURATION_S, MIB, Size, parse_duration_s, parse_size

ALMOST_VALID_TEXT = st.text() | st.text("0123456789.,-+e %kmgtibshdKMG٣", max_size=12)


@pytest.mark.parametrize("text", ["20G", "20GB", "20 GiB", " 20gi ", "20480m", "20.0g", "21474836480B"])
def test_sizes_are_binary_however_they_are_typed(text):
    assert parse_size(text) == Size(20 * GIB)


def test_a_percentage_is_relative_to_the_chosen_gpu():
    assert parse_size("50%").bytes_on(12000 * MIB) == 6000 * MIB


@pytest.mark.parametrize(
    ("text", "advice"),
    [("20", "write 20G"), ("1,5G", "like 20G"), ("-1G", "like 20G"), ("0G", "above zero"), ("101%", "at most 100%")],
)
def test_a_bad_size_names_the_fix(text, advice):
    with pytest.raises(GpuroomError, match=advice):
        parse_size(text)


@pytest.mark.parametrize(("text", "seconds"), [("90s", 90), ("1h30m", 5400), ("7 Days", 604800), ("500ms", 0.5)])
def test_durations(text, seconds):
    assert parse_duration_s(text) == seconds


@given(ALMOST_VALID_TEXT)
def test_any_text_gives_a_size_in_range_or_a_printable_error(text):
    try:
        assert 0 < parse_size(text).bytes_on(80 * GIB) <= MAX_BYTES
    except GpuroomError as error:
        assert str(error).isprintable()


@given(ALMOST_VALID_TEXT)
def test_any_text_gives_a_duration_in_range_or_a_printable_error(text):
    try:
        assert 0 <= parse_duration_s(text) <= MAX_DURATION_S
    except GpuroomError as error:
        assert str(error).isprintable()


@given(st.text(st.characters(exclude_categories=[])))
def test_printable_text_is_bounded_and_can_be_stored(text):
    shown = printable(text, 50)
    assert shown.isprintable()
    assert len(shown) <= 50
    assert shown.encode().decode() == shown
