"""Streams between DMA channels. A stream stores nothing: it moves only while every end is ready."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from tilewright.elements import Array
from tilewright.runtime.aie.device import WORD
from tilewright.runtime.aie.events import Agent, Events, Process


@dataclass
class Activity:
    """When something was busy: the start and end of each stretch, in cycles."""

    spans: list[tuple[float, float]] = field(default_factory=list)

    def add(self, start: float, end: float) -> None:
        if self.spans and self.spans[-1][1] == start:
            start = self.spans.pop()[0]
        self.spans.append((start, end))


class HostLink:
    """One direction of the path to host memory, which all shims share."""

    def __init__(self, bytes_per_cycle: float):
        self.activity = Activity()
        self._bytes_per_cycle = bytes_per_cycle
        self._free = 0.0

    def reserve(self, now: float, size: int) -> float:
        """Queues `size` bytes, and returns the time at which they are through."""
        start = max(now, self._free)
        self._free = start + size / self._bytes_per_cycle
        self.activity.add(start, self._free)
        return self._free


class End:
    """A DMA channel's end of a stream."""

    def __init__(self, agent: Agent, stream: Stream):
        self.agent = agent
        self.stream = stream
        self.remaining = 0
        self.pieces: list[Array] = []

    def send(self, words: int, memory: Array | None) -> Process:
        """`memory` is None when only time is simulated."""
        self.pieces = [] if memory is None else [memory.flatten()]
        yield from self._move(words)

    def receive(self, words: int, memory: Array | None) -> Process:
        self.pieces = []
        yield from self._move(words)
        if memory is not None:
            memory[...] = np.concatenate(self.pieces).reshape(memory.shape)

    def _move(self, words: int) -> Process:
        self.remaining = words
        self.stream.events.wake(self.stream.agent, self.stream)
        yield self.stream


class Stream:
    def __init__(self, name: str, agents: list[Agent], events: Events, link: HostLink | None):
        """The first of `agents` sends, and the others receive."""
        self.agent = Agent(name)
        self.events = events
        self.ends = [End(agent, self) for agent in agents]
        self.activity = Activity()
        self._link = link

    def carry(self) -> Process:
        source, *targets = self.ends
        while True:
            while not (words := min(end.remaining for end in self.ends)):
                yield self
            now = self.events.now
            done = now + words
            self.activity.add(now, done)
            if self._link is not None:
                done = max(done, self._link.reserve(now, words * WORD))
            yield done - now
            if source.pieces:
                piece = source.pieces[0][-source.remaining :][:words]
                for target in targets:
                    target.pieces.append(piece)
            for end in self.ends:
                end.remaining -= words
                if not end.remaining:
                    self.events.wake(end.agent, self)

    def explain(self, waiter: Agent) -> tuple[str, Agent | None]:
        idle = next(end.agent for end in self.ends if not end.remaining)
        return f"{idle.name}, at another end of its stream", idle
