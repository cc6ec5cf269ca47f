import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from webgpu_compile.compiler.host.slots import Scratch, assign_slots, by_size
from webgpu_compile.compiler.ir.program import Allocate, Branch, Launch, Loop


def compute(target, *sources, words=8):
    return Allocate(target, words), Launch(0, {name: name for name in (target, *sources)}, ())


def assigned(steps, outputs, scratch=()):
    return assign_slots(
        steps, {"x": 8}, outputs, fixed=lambda name: name == "w", scratch=lambda launch: scratch, typical=int
    )


def test_a_chain_needs_two_slots():
    names = ["x", *"abcdefg"]
    result = assigned([step for old, new in itertools.pairwise(names) for step in compute(new, old, "w")], ["g"])
    assert (result.slot_words, result.peak_words) == ((8, 8), 16)
    assert "w" not in result.slots


def test_slots_by_size_put_large_scratch_first():
    before = assigned([*compute("a", "x", words=20), *compute("b", "a")], ["b"], scratch=[100])
    after = by_size(before)
    assert (before.slot_words, after.slot_words) == ((20, 8, 100), (100, 20, 8))
    assert after.slots == {Scratch(0, 0): 0, Scratch(1, 0): 0, "a": 1, "x": 2, "b": 2}


def test_scratch_is_shared_between_launches():
    result = assigned([*compute("a", "x"), *compute("b", "a")], ["b"], scratch=[100])
    assert result.slots[Scratch(0, 0)] == result.slots[Scratch(1, 0)]
    assert result.slot_words == (8, 8, 100)


def test_a_plan_without_scratch_needs_only_the_tensors_slots():
    steps = [*compute("a", "x"), *compute("b", "a"), *compute("c", "b")]
    with_scratch, without = assigned(steps, ["c"], scratch=[100, 50]), assigned(steps, ["c"])
    assert with_scratch.slot_words == (*without.slot_words, 100, 50)
    assert without.slots.items() <= with_scratch.slots.items()


def test_an_unread_input_gets_no_slot():
    assert set(assigned(compute("a", "w"), ["a"]).slots) == {"a"}


@pytest.mark.parametrize(
    "body, apart",
    [
        ([*compute("a", "x"), *compute("b", "a")], ("x", "b")),  # the next round reads x again
        (
            [*compute("a", "x"), *compute("b", "a"), Allocate("kept", 8, keep=True), compute("kept", "b")[1]],
            ("a", "kept"),
        ),
        ([*compute("a", "x"), *compute("b", "a"), Branch(True, compute("last", "b"), ())], ("a", "last")),
    ],
)
def test_what_crosses_rounds_has_its_own_slot(body, apart):
    slots = assigned([Loop(True, tuple(body))], [apart[1]] if apart[1] == "last" else []).slots
    assert slots[apart[0]] != slots[apart[1]]


def test_temporaries_of_a_loop_share_slots():
    body = (*compute("a", "x"), *compute("b", "a"), *compute("c", "b"), *compute("d", "c"))
    assert len(assigned([Loop(True, body)], []).slot_words) == 3


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.data())
def test_no_value_is_overwritten_before_it_is_read(data):
    """Plays a random program, with two rounds of each loop, and tracks which buffer each slot holds."""
    counter = itertools.count()

    def block(visible, depth):
        steps, visible = [], list(visible)
        for _ in range(data.draw(st.integers(1, 4))):
            kind = data.draw(st.sampled_from(["launch", "launch", "loop", "branch"][: 4 if depth < 2 else 1]))
            if kind == "loop":
                steps.append(Loop(True, block(visible, depth + 1)))
            elif kind == "branch":
                steps.append(Branch(data.draw(st.booleans()), block(visible, depth + 1), block(visible, depth + 1)))
            else:
                sources = data.draw(st.lists(st.sampled_from(visible), min_size=1, max_size=2))
                visible.append(f"t{next(counter)}")
                steps += compute(visible[-1], *sources, words=data.draw(st.integers(1, 9)))
        return tuple(steps)

    def play(steps):
        for step in steps:
            if isinstance(step, Loop):
                play(step.body * 2)
            elif isinstance(step, Branch):
                play(step.then if step.condition else step.otherwise)
            elif isinstance(step, Launch):
                target, *sources = step.buffers
                holds[slots[target]] = target
                assert [holds[slots[name]] for name in sources] == sources

    steps = block(["x"], 0)
    slots = assigned(steps, []).slots
    holds = {slots["x"]: "x"}
    play(steps)
