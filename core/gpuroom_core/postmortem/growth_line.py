"""Find the line of the user's source that makes a holder grow."""

import re
from collections.abc import Callable
from typing import get_args

from msgspec import structs

from gpuroom_core.postmortem.source_changes import Change, ChangeKind, find_changes
from gpuroom_core.wire.failure import SourceLine
from gpuroom_core.wire.probe import FoundHolder
from gpuroom_core.wire.run_facts import MODEL_KINDS, Holder

ReadSource = Callable[[str], list[str]]  # the lines of a file, or none if it cannot be read


class GrowthFinder:
    def __init__(self, read_source: ReadSource, failing: SourceLine | None) -> None:
        self._read_source, self._failing = read_source, failing
        self._changes: dict[str, list[Change]] = {}

    def describe(self, found: FoundHolder) -> Holder:
        """The holder, with the line that adds to it. It takes the name of an alias if only that has such a line."""
        holder = Holder(**{name: getattr(found, name) for name in Holder.__struct_fields__})
        is_one_of_several_models = found.kind in MODEL_KINDS and (found.container or "[" in found.name)
        if not found.files or not (found.kind == "tensors" or is_one_of_several_models):
            return holder
        files = dict.fromkeys([*found.files, *([self._failing.file] if self._failing else [])])
        for name in (found.name, *found.aliases):
            # In `runs[…].history.values`, any of the three can be the one that grows. The last is the most exact.
            for part in reversed(re.findall(r"\w+", name)):
                for file in files:
                    if change := self._best_change(file, part, found):
                        line = SourceLine(file, change.line)
                        return structs.replace(holder, name=name, grows_by=change.kind, grows_at=line)
        return holder

    def _best_change(self, file: str, name: str, holder: Holder) -> Change | None:
        if file not in self._changes:
            self._changes[file] = find_changes("".join(self._read_source(file)))
        failing_line = self._failing.line if self._failing and self._failing.file == file else -1

        def rank(change: Change) -> tuple[int, bool, int]:
            """The change that is closest to the failure in the same function, or else the first."""
            is_near = failing_line in change.scope
            return get_args(ChangeKind).index(change.kind), not is_near, abs(change.line - failing_line * is_near)

        # Without a graph, a sum or a new value replaces the old tensor and keeps nothing.
        changes = [
            each for each in self._changes[file] if each.name == name and (each.kind == "adding" or holder.graphs)
        ]
        return min(changes, key=rank, default=None)
