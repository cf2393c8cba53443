"""The smallest usual card or MIG slice that would have held a job's peak."""

from typing import NamedTuple

from gpuroom_core.units import GIB

# The next run may need a little more, and a card has less memory for jobs than its name says.
_MARGIN_RATIO = 1.2
_CARD_SIZES_GIB = (16, 24, 40, 48, 80)
# By a word in the card's name and its size. A slice's name ends with its memory.
_MIG_PROFILES = {
    ("A30", 24): ("1g.6gb", "2g.12gb"),
    ("A100", 40): ("1g.5gb", "2g.10gb", "3g.20gb"),
    ("A100", 80): ("1g.10gb", "2g.20gb", "3g.40gb"),
    ("H100", 80): ("1g.10gb", "2g.20gb", "3g.40gb"),
    ("H100", 94): ("1g.12gb", "2g.24gb", "3g.47gb"),
    ("H200", 141): ("1g.18gb", "2g.35gb", "3g.71gb"),
    ("B200", 180): ("1g.23gb", "2g.45gb", "3g.90gb"),
}


class SmallerGpu(NamedTuple):
    needed_bytes: int  # the peak with a margin
    card_gib: int | None
    mig_profile: str | None  # of the same model


def smaller_gpu(peak_bytes: int, total_bytes: int, model: str | None) -> SmallerGpu | None:
    """None unless about half of the card would have been enough, because a smaller step saves little."""
    needed_bytes, half_bytes = round(peak_bytes * _MARGIN_RATIO), 0.55 * total_bytes
    if needed_bytes > half_bytes:
        return None
    card_gib = next((size for size in _CARD_SIZES_GIB if needed_bytes <= size * GIB <= 0.75 * total_bytes), None)
    words = (model or "").replace("-", " ").split()
    profiles = (
        profile
        for (word, size_gib), of_model in _MIG_PROFILES.items()
        if word in words and abs(total_bytes / GIB - size_gib) < 3
        for profile in of_model
    )
    profile = next((each for each in profiles if needed_bytes <= int(each[3:-2]) * GIB), None)
    return SmallerGpu(needed_bytes, card_gib, profile) if card_gib or profile else None
