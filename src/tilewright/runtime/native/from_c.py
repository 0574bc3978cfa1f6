"""The way into a shared library, from the wrappers that its header declares."""

from tilewright.runtime.native.abi import CALL_WORDS, Call
from tilewright.runtime.native.allowance import thread_count
from tilewright.runtime.native.calls import begin_call, run_call, tw_after_fork, tw_start
from tilewright.runtime.native.subset import LINE, Record, Words, address_of, c, stack_words, static


class Library(Record):
    usable_processors: int
    library_lock: int


LIBRARY: Library = static("library", LINE)


def tw_start_library() -> None:
    tw_start(0)
    c.pthread_atfork(0, 0, tw_after_fork)
    LIBRARY.usable_processors = thread_count()


def tw_from_c(
    entry: int, globals: Words, threads: int, has_state: int, arguments: Words, results: Words
) -> int:
    """Returns the status. With 0 threads, it uses as many as the process may."""
    call = Call(stack_words(CALL_WORDS))
    if not threads:
        threads = LIBRARY.usable_processors
    begin_call(call, globals, threads, has_state * address_of(LIBRARY.library_lock))
    run_call(call, entry, arguments, results)
    return call.status
