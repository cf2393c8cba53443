from gpuroom_core.units import GIB, HOUR_S
from gpuroom_core.wire.api import to_datetime
from gpuroom_core.wire.report import Report, UsageHour
from support.story import START


def report_usage(story, *lines):
    assert story.post(Report("node", "agent", "one", 1, story.now, 0.0, usage=list(lines))).status == 200


def test_spans_that_meet_on_the_hour_share_no_hour(story):
    hours = [int(START) - back * HOUR_S for back in (2, 1, 0)]
    report_usage(story, *(UsageHour(hour, "u", count * HOUR_S) for hour, count in zip(hours, (1, 2, 4), strict=True)))

    def gpu_hours(**span):
        query = "&".join(f"{name}={to_datetime(at):%Y-%m-%dT%H:%M:%S.%fZ}" for name, at in span.items())
        return story.get(f"usage?{query}")["usage"][0]["gpu_hours"]

    assert (gpu_hours(since=hours[0], until=hours[1]), gpu_hours(since=hours[1])) == (1, 6)
    assert gpu_hours(since=hours[1] - 0.5, until=hours[1] + 0.5) == 3


def test_a_missing_reading_is_null(tell):
    story, hour, byte_s = tell(), int(START), GIB * HOUR_S
    report_usage(
        story,
        UsageHour(hour, "works", 3, byte_s, busy_byte_s=byte_s),
        UsageHour(hour, "no word of work", 2, byte_s),
        UsageHour(hour, "no sizes", 1),
    )
    lines = story.get("usage")["usage"]
    figures = [[line[f"{name}_byte_hours"] for name in ("held", "used", "idle")] for line in lines]
    assert figures == [[GIB, GIB, 0], [GIB, None, None], [None, None, None]]
