"""Rough times, for choosing between algorithms that trade multiplications for trips through memory.

Each is in cycles, summed over all threads.
"""

import math

from tilewright.machine import Machine

LAUNCH_CYCLES = 3000
"""To hand work to other threads and collect them again."""
PACK_CYCLES_PER_BYTE = 0.14
MOST_STORED_BYTES = 1 << 30
"""Of the weights that one algorithm stores transformed, and so larger."""

_F32_BYTES = 4
_OVERLAP = 0.95
"""How much of the shorter of multiplying and fetching is hidden behind the longer."""


def product_cycles(rows: int, weights: int, machine: Machine) -> float:
    """Of an f32 product in which so many rows meet so many weights, which come from main memory."""
    multiplying = rows * weights / (2 * machine.vector_bytes / _F32_BYTES)
    # A machine's bandwidth grows more slowly than its cores do.
    cycles_per_byte = max(math.sqrt(machine.threads) / 8, 0.35 if machine.has_slow_l3 else 0.15)
    fetching = weights * _F32_BYTES * cycles_per_byte
    return multiplying + fetching - _OVERLAP * min(multiplying, fetching) + launch_cycles(machine)


def transform_cycles(elements: float, machine: Machine) -> float:
    """Of a dispatch that adds a little, and reads and writes so many f32 in all."""
    return elements * _F32_BYTES * (0.04 + 4 / machine.vector_bytes) + launch_cycles(machine)


def packing_cycles(elements: int) -> float:
    return elements * _F32_BYTES * PACK_CYCLES_PER_BYTE


def launch_cycles(machine: Machine) -> float:
    return LAUNCH_CYCLES * machine.threads
