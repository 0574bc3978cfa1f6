"""Watching a running call: for Ctrl-C, for the end of the stack, and for where its time goes."""

from tilewright.runtime.native.abi import INTERRUPTED, TOO_DEEP, Call
from tilewright.runtime.native.subset import LINE, Record, Words, c, c_int, jump, stack_words, static

MONOTONIC, MONOTONIC_COARSE = 1, 6
SIGNAL_INTERVAL = 50_000_000
STACK_MARGIN = 192 << 10
"""Room for the deepest kernel, and for a signal handler."""
STACK_USED = 256 << 20
"""Bounds recursion where the stack has no limit."""
ATTRIBUTE_WORDS = 16
"""Enough for a `pthread_attr_t`."""


class Watch(Record):
    stack_key: int
    """Under which each thread keeps its lowest usable stack address."""


WATCH: Watch = static("watch", LINE)


def start_watch() -> None:
    c.pthread_key_create(WATCH, 0)


def nanoseconds(clock: int) -> int:
    time = Words(stack_words(2))
    c.clock_gettime(clock, time)
    return time[0] * 1_000_000_000 + time[1]


def tw_poll(call: Call) -> None:
    """Now and then, on the thread that handles signals, asks whether the call should stop."""
    if not call.check_signals or call.status or c.pthread_self() != call.signal_thread:
        return
    now = nanoseconds(MONOTONIC_COARSE)
    if now < call.next_check:
        return
    was_started = call.next_check
    call.next_check = now + SIGNAL_INTERVAL
    if was_started and jump(call.check_signals, call):
        call.status = INTERRUPTED


def tw_check_stack(call: Call) -> None:
    floor = c.pthread_getspecific(WATCH.stack_key)
    attributes = stack_words(ATTRIBUTE_WORDS)
    if not floor:
        floor = attributes - STACK_MARGIN
        if not c_int(c.pthread_getattr_np(c.pthread_self(), attributes)):
            stack = Words(stack_words(2))
            c.pthread_attr_getstack(attributes, stack, stack + 8)
            c.pthread_attr_destroy(attributes)
            floor = max(stack[0] + min(STACK_MARGIN, stack[1] // 2), attributes - STACK_USED)
        c.pthread_setspecific(WATCH.stack_key, floor)
    if attributes < floor:
        call.status = TOO_DEEP
    tw_poll(call)


def tw_lap(call: Call, dispatch: int) -> None:
    """Starts the clock when `dispatch` is negative, and otherwise charges the time to that dispatch."""
    if not call.profile:
        return
    now = nanoseconds(MONOTONIC)
    if dispatch >= 0:
        call.profile[2 * dispatch] += now - call.lap_start
        call.profile[2 * dispatch + 1] += 1
    call.lap_start = now
