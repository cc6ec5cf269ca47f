"""The tuner's trial device, in a browser's tab. `pages/trials.js` does the work."""

import itertools
from collections.abc import Iterable, Sequence

from ..trial_device import Job, Outcome, Shader
from .session import BrowserSession

# A hundred ticks of each clock. Browsers round timestamps to 0.1 ms, and a wait for the GPU varies by about 0.5 ms.
FINE_TIMESTAMPS_MS = 0.2
ROUNDED_TIMESTAMPS_MS = 10.0
WALL_CLOCK_MS = 50.0


class BrowserTrials:
    def __init__(self, session: BrowserSession) -> None:
        self.adapter = session.adapter
        self._session = session
        self._numbers: dict[Shader, int] = {}  # those that the page has
        self._counter = itertools.count()

    @property
    def shortest_pass_ms(self) -> float:
        if "timestamp-query" not in self.adapter.features:
            return WALL_CLOCK_MS
        return FINE_TIMESTAMPS_MS if self._session.has_fine_clock else ROUNDED_TIMESTAMPS_MS

    def prepare(self, shaders: Iterable[Shader]) -> None:
        new = {shader: next(self._counter) for shader in dict.fromkeys(shaders) if shader not in self._numbers}
        if new:
            self._numbers |= new
            self._session.notify("prepare", shaders=[{"number": n, **vars(shader)} for shader, n in new.items()])

    def forget(self, shaders: Sequence[Shader]) -> None:
        numbers = [self._numbers.pop(shader) for shader in shaders if shader in self._numbers]
        self._session.notify("forget", numbers=numbers)

    def execute(self, job: Job) -> Outcome:
        self.prepare(call.shader for each in job.passes for call in each.calls)
        passes = [
            {"repeats": each.repeats, "calls": [[self._numbers[c.shader], c.buffers, c.grid] for c in each.calls]}
            for each in job.passes
        ]
        create = list(job.create.items())
        result = self._session.call("execute", release=job.release, create=create, passes=passes, read=job.read)
        return Outcome(tuple(result["passMs"]), dict(zip(job.read, result["data"], strict=True)))
