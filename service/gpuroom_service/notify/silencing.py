"""Decide whom a silence covers. A silence with a user stops the messages to that user, and not those to others."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from gpuroom_core.alerts.finding import HARDWARE_KINDS, Finding
from gpuroom_core.wire.alert_api import Silence
from gpuroom_core.wire.values import severity_rank
from gpuroom_service.settings import AlertRoute


def matching_silences(silences: Iterable[Silence], node: str, alert_id: str, finding: Finding) -> list[Silence]:
    """Those that cover the alert for at least one of its users, or for everyone."""
    return [
        silence
        for silence in silences
        if silence.alert_id in (None, alert_id)
        and silence.kind in (None, finding.kind)
        and silence.gpu in (None, finding.gpu)
        and silence.gpu_label in (None, finding.gpu_label)
        and (silence.node is None or matches(node, silence.node))
        and severity_rank(finding.severity) <= severity_rank(silence.snoozed_severity or "critical")
        and (silence.user is None or _covers_a_user(silence, finding))
    ]


def is_silenced(
    matching: Sequence[Silence], finding: Finding, route: AlertRoute | None = None, owner: str = ""
) -> bool:
    """For one recipient. Without a route, for a channel that gets every alert."""
    if not matching or any(silence.user is None for silence in matching):
        return bool(matching)
    is_personal = route is not None and bool(owner or route.users)
    # An admin's silence also goes by the label `user`. A snooze does not, or it would hide the alert from its victims.
    if not is_personal and any(not each.snoozed_severity and _covers(each, finding.user) for each in matching):
        return True
    if not is_personal and finding.affects_unknown_user:
        return False
    users = [owner] if owner else [user for user in finding.users if route is None or route.takes_user(user)]
    return all(any(_covers(silence, user) for silence in matching) for user in users)


def matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def _covers_a_user(silence: Silence, finding: Finding) -> bool:
    users = (finding.user, *finding.users)
    return finding.kind not in HARDWARE_KINDS and any(_covers(silence, user) for user in users)


def _covers(silence: Silence, user: str | None) -> bool:
    if user is None or silence.user is None:
        return False
    return user == silence.user if silence.snoozed_severity else matches(user, silence.user)
