"""One task's candidates on one device: what is known of them, and which deserve a trial."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import cached_property

from ..kernels.registry import Candidate
from ..selection.choices import choice_of
from ..selection.database import Choice, Record
from ..selection.tasks import Task
from .surrogate import Surrogate

FINALISTS = 4
FINALIST_MARGIN = 1.15
LEAST_GAIN = 1.01  # a smaller one is within what measurements differ by
BORROWED_WINNERS = 3  # a burst


class Scoreboard:
    """Candidates go by their number in `candidates`, the first of which is the untuned choice."""

    def __init__(
        self, task: Task, candidates: Sequence[Candidate], records: Iterable[Record], hints: Iterable[Choice] = ()
    ) -> None:
        self.task = task
        self.candidates = candidates
        self.records: list[Record] = []
        self.taken: set[int] = set()  # tried, or about to be
        self.times: dict[int, float] = {}  # the latest microseconds of the sound ones
        self.confirmed: set[int] = set()
        self.judged: set[int] = set()  # kept or dropped by a run of the model
        self.kept: set[int] = set()
        self.trials_since_gain = 0
        self.is_abandoned = False
        self._numbers = {choice_of(candidate): number for number, candidate in enumerate(candidates)}
        self._hints = [self._numbers[choice] for choice in dict.fromkeys(hints) if choice in self._numbers][:FINALISTS]
        for record in sorted(records, key=lambda each: ("screened", "confirmed", "wrong", "failed").index(each.status)):
            self.note(record)
        self.trials_since_gain = 0

    @cached_property
    def estimate(self) -> float:
        return self.candidates[0].family.cost(self.task.work, self.candidates[0].knobs)

    @property
    def best_microseconds(self) -> float:
        return min(self.times.values(), default=self.estimate)

    @property
    def finalists(self) -> list[int]:
        """The fastest few, with the untuned choice, which makes the gain a measured one."""
        fastest = sorted(self.times, key=lambda number: self.times[number])[:FINALISTS]
        close = [number for number in fastest if self.times[number] <= FINALIST_MARGIN * self.best_microseconds]
        return [*close, 0] if 0 in self.times and 0 not in close else close

    @property
    def holder(self) -> int:
        """What runs of the model have borne out so far: at first the untuned choice, unless it is unsound."""
        sound = self.kept & self.times.keys() or ({0} if 0 in self.times else self.times.keys())
        return min(sound, key=self.times.__getitem__, default=0)

    @property
    def challenger(self) -> int | None:
        """The fastest that beats the holder alone, and that no run of the model has met."""
        if self.is_abandoned or not self.times:
            return None
        bar = self.times[self.holder] / LEAST_GAIN
        faster = [number for number in self.confirmed - self.judged if self.times.get(number, bar) < bar]
        return min(faster, key=self.times.__getitem__, default=None)

    def note(self, record: Record) -> None:
        self.records.append(record)
        number = self._numbers.get(record.choice)
        if number is None:
            return
        self.taken.add(number)
        self.trials_since_gain += 1
        if record.status in ("wrong", "failed"):
            self.times.pop(number, None)
            return
        if record.microseconds < 0.98 * self.best_microseconds:
            self.trials_since_gain = 0
        self.times[number] = record.microseconds
        if record.status == "confirmed":
            self.confirmed.add(number)
        if record.run:
            self.judged.add(number)
        if record.run == "kept":
            self.kept.add(number)

    def propose(self, count: int, others: Iterable[Scoreboard]) -> list[int]:
        """The untuned choice comes first, then hints, the leaders of similar tasks, and the surrogate's picks."""
        proposals = [number for number in dict.fromkeys([0, *self._hints]) if number not in self.taken]
        alike = sorted(filter(self._resembles, others), key=self._distance)[:BORROWED_WINNERS]
        for other in alike:
            leader = min(other.times, key=other.times.__getitem__)
            number = self._numbers.get(choice_of(other.candidates[leader]))
            if number is not None and number not in self.taken and number not in proposals:
                proposals.append(number)
        if len(proposals) < count:
            proposals += self._surrogate.propose(self.times, self.taken.union(proposals), count - len(proposals))
        self.taken.update(proposals[:count])
        return proposals[:count]

    @cached_property
    def _surrogate(self) -> Surrogate:
        return Surrogate(self.candidates, [each.family.cost(self.task.work, each.knobs) for each in self.candidates])

    def _resembles(self, other: Scoreboard) -> bool:
        is_like = other.task.work.kernel.kind == self.task.work.kernel.kind
        return (
            is_like and other is not self and len(other.times) > 1 and len(other.task.extents) == len(self.task.extents)
        )

    def _distance(self, other: Scoreboard) -> float:
        pairs = zip(self.task.extents, other.task.extents, strict=True)
        return sum(abs(math.log((ours + 1) / (theirs + 1))) for ours, theirs in pairs)
