"""A discrete-event loop, whose agents are generators."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from itertools import count
from typing import Protocol, TypeAlias


class Obstacle(Protocol):
    """Something that an agent can wait for."""

    def explain(self, waiter: Agent) -> tuple[str, Agent | None]:
        """What is waited for, and an agent that would have to act first."""
        ...


Process: TypeAlias = Iterator["float | Obstacle"]
"""Yields the cycles that it is busy for, or what it waits for. Whoever removes an obstacle wakes it."""


class Agent:
    def __init__(self, name: str):
        self.name = name
        self.process: Process = iter(())
        self.obstacle: Obstacle | None = None
        self.finished = False
        self.clock: dict[Agent, int] = {self: 1}
        """A vector clock: how many releases of each agent are known to have happened before now."""


class Events:
    def __init__(self) -> None:
        self.now = 0.0
        self._due: list[tuple[float, int, Agent]] = []
        self._order = count()

    def start(self, agent: Agent, process: Process) -> None:
        agent.process = process
        heapq.heappush(self._due, (self.now, next(self._order), agent))

    def wake(self, agent: Agent, obstacle: Obstacle) -> None:
        if agent.obstacle is obstacle:
            agent.obstacle = None
            heapq.heappush(self._due, (self.now, next(self._order), agent))

    def run(self) -> None:
        """Returns when every agent has finished or waits."""
        while self._due:
            self.now, _, agent = heapq.heappop(self._due)
            step = next(agent.process, None)
            if step is None:
                agent.finished = True
            elif isinstance(step, float | int):
                heapq.heappush(self._due, (self.now + step, next(self._order), agent))
            else:
                agent.obstacle = step


def explain_deadlock(stuck: Agent) -> str:
    """Follows who waits for whom, from an agent that cannot finish to the circle or dead end behind it."""
    lines: dict[Agent, str] = {}
    agent: Agent | None = stuck
    while agent is not None and agent not in lines:
        if agent.obstacle is None:
            lines[agent] = f"{agent.name} has finished"
            agent = None
        else:
            reason, blocker = agent.obstacle.explain(agent)
            lines[agent] = f"{agent.name} waits for {reason}"
            agent = blocker
    first = 0 if agent is None else list(lines).index(agent)
    return "".join(f"\n  {line}" for line in list(lines.values())[first:])
