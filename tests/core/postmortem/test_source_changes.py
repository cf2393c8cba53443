import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuroom_core.postmortem.source_changes import find_changes


@pytest.mark.parametrize(
    ("body", "changes"),
    [
        ("kept.append(loss)", [("kept", "adding")]),
        ("self.history['loss'].append(loss.float())", [("history", "adding")]),
        ("groups.setdefault(label, []).append(out)", [("groups", "adding"), ("groups", "adding")]),
        ("self.cache[key] = net(x)", [("cache", "adding")]),
        ("rows = torch.cat([rows, out])", [("rows", "adding")]),
        ("rows += [out]", [("rows", "adding")]),
        ("total += loss", [("total", "summing")]),
        ("mean = 0.9 * mean + 0.1 * loss", [("mean", "summing")]),
        ("out, hidden = rnn(x, hidden)", [("hidden", "reassigning")]),
        ("%time kept.clear()\n    kept.append(loss)", [("kept", "adding")]),
        ("kept.append(loss.item())", []),
        ("kept.append(step)", []),
        ("total += float(loss)", []),
        ("last['loss'] = loss", []),
        ("loss = criterion(x)\n    loss += penalty\n    loss = loss / 4", []),
        ("with autocast():\n        loss = criterion(x)\n    loss += penalty", []),
    ],
)
def test_statements_in_a_loop(body, changes):
    found = find_changes(f"for step, x in enumerate(data):\n    {body}\n")

    assert [(change.name, change.kind) for change in found] == changes


def test_outside_a_loop_only_an_attribute_can_carry_a_graph_to_the_next_call():
    found = find_changes("def forward(self, x):\n    x = relu(x)\n    self.state = cell(x, self.state)\n")

    assert [(change.name, change.line) for change in found] == [("state", 3)]


@given(st.text(max_size=40) | st.sampled_from(["x = " + "(" * 5000, "x = " + "a + " * 50_000 + "x", "\0", "'\\d'"]))
def test_a_source_that_cannot_be_read_has_no_changes(broken):
    assert find_changes(f"def broken(:\n{broken}") == []
    assert all(change.line > 0 for change in find_changes(broken))
