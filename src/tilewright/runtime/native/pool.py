"""The process's one thread pool.

A launch cuts its tasks into chunks and gives each thread a contiguous share of them. A thread takes
its own chunks from the front, so it meets the same rows from one dispatch to the next, and then
steals from the back of other shares. The caller is thread 0. It waits for chunks, never for threads,
so a worker that is slow to wake costs nothing.

One launch owns the pool at a time. Any other, nested or from another thread, runs its tasks itself.
A call may bring guests (`guests.py`), and the workers that they stand in for then sleep.
"""

from tilewright.runtime.native.abi import OUT_OF_MEMORY, Call
from tilewright.runtime.native.memory import Block, give_back, take_block
from tilewright.runtime.native.subset import (
    LINE,
    WORD,
    Record,
    Words,
    address_of,
    c,
    c_int,
    exchange,
    fetch_add,
    jump,
    relax,
    replace_if_equal,
    stack_words,
    static,
)
from tilewright.runtime.native.watch import ATTRIBUTE_WORDS, MONOTONIC, nanoseconds, tw_poll

MAX_THREADS = 1024
CHUNKS_PER_THREAD = 256
SPIN_NANOSECONDS = 1_000_000
SPINS_PER_YIELD = 128
"""Yielding lets the thread that has work run, when there are more threads than cores."""
KEPT_SCRATCH = 16 << 20
WORKER_STACK = 8 << 20
SHARE_BYTES = 2 * LINE
"""Cores fetch lines in pairs."""
BACK = 1 << 32
MASK_WORDS = MAX_THREADS // 64
"""Of a `cpu_set_t`."""
SIG_SETMASK, SIGNAL_SET_WORDS = 2, 16


class Share(Record):
    chunks: int
    """The first chunk left, plus `BACK` times the one after the last."""
    ticket: int
    """Changes with each launch that wants this thread."""
    asleep: int
    seated: int
    """Whether a worker or a guest is taking part under this number, and so using its scratch."""
    semaphore: int
    """The start of a `sem_t`."""


class Job(Record):
    """Valid for a thread that holds a chunk, since the launch cannot end before that chunk does."""

    job_call: Call
    task: int
    closure: int
    task_count: int
    grain: int
    scratch: int
    scratch_stride: int
    sharers: int
    job_guests: int


class Pool(Record):
    busy: int
    workers: int
    seats: int
    """The most threads that any launch has had."""
    scratch_block: Block
    scratch_room: int
    """The bytes of `scratch_block` that each thread has."""


POOL: Pool = static("pool", SHARE_BYTES)
JOB: Job = static("job", SHARE_BYTES)
UNFINISHED: Words = static("unfinished", SHARE_BYTES)
SHARES: int = static("shares", MAX_THREADS * SHARE_BYTES)
ALSO_ALLOWED: Words = static("also_allowed", MASK_WORDS * WORD)


def share_of(thread: int) -> Share:
    return Share(SHARES + thread * SHARE_BYTES)


def claim(share: Share, from_back: int) -> int:
    """Takes one chunk out of a share, or returns -1."""
    while True:
        chunks = share.chunks
        front = chunks & BACK - 1
        back = chunks >> 32
        if front >= back:
            return -1
        if from_back:
            if replace_if_equal(address_of(share.chunks), chunks, chunks - BACK):
                return back - 1
        elif replace_if_equal(address_of(share.chunks), chunks, chunks + 1):
            return front


def drain(thread: int, owner: int) -> None:
    finished = 0
    chunk = claim(share_of(owner), owner - thread)
    while chunk >= 0:
        if not JOB.job_call.status:
            begin = chunk * JOB.grain
            end = min(begin + JOB.grain, JOB.task_count)
            jump(JOB.task, JOB.job_call, JOB.closure, begin, end, JOB.scratch + thread * JOB.scratch_stride)
        if not thread:
            tw_poll(JOB.job_call)
        finished += 1
        chunk = claim(share_of(owner), owner - thread)
    if finished:
        fetch_add(UNFINISHED, -finished)


def drain_all(thread: int) -> None:
    drain(thread, thread)
    sharers = JOB.sharers
    for distance in range(1, sharers):
        if not UNFINISHED[0] or thread >= JOB.sharers:
            return
        drain(thread, (thread + distance) % sharers)


def take_part(thread: int) -> None:
    share = share_of(thread)
    if not exchange(address_of(share.seated), 1):
        drain_all(thread)
        share.seated = 0


def spin_while(word: Words, value: int) -> int:
    """Spins for a short time while a word holds `value`, and says whether it changed."""
    deadline = 0
    while True:
        for _ in range(SPINS_PER_YIELD):
            if word[0] != value:
                return True
            relax()
        now = nanoseconds(MONOTONIC)
        if not deadline:
            deadline = now + SPIN_NANOSECONDS
        if now > deadline:
            return False
        c.sched_yield()


def work(thread: int) -> None:
    share = share_of(thread)
    while True:
        ticket = share.ticket
        take_part(thread)
        if thread <= JOB.job_guests or not spin_while(Words(address_of(share.ticket)), ticket):
            # Either this thread sees the new ticket, or the launcher sees it asleep and posts once.
            exchange(address_of(share.asleep), 1)
            if share.ticket == ticket or not exchange(address_of(share.asleep), 0):
                while c_int(c.sem_wait(address_of(share.semaphore))):
                    relax()


def tw_allow(processor: int) -> None:
    """Lets workers use a processor that an OpenMP runtime has taken from the main thread."""
    if processor < MAX_THREADS:
        ALSO_ALLOWED[processor // 64] |= 1 << processor % 64


def read_processors(mask: Words) -> int:
    """Those of the process, whichever thread asks. Says whether the system told."""
    if c_int(c.sched_getaffinity(c.getpid(), MASK_WORDS * WORD, mask)):
        return False
    for word in range(MASK_WORDS):
        mask[word] |= ALSO_ALLOWED[word]
    return True


def hire(workers: int) -> None:
    """Starts workers until there are enough, or the system refuses. They leave signals to other threads."""
    attributes = stack_words(ATTRIBUTE_WORDS)
    blocked = stack_words(SIGNAL_SET_WORDS)
    previous = stack_words(SIGNAL_SET_WORDS)
    handle = Words(stack_words(1))
    mask = Words(stack_words(MASK_WORDS))
    has_mask = read_processors(mask)
    c.pthread_attr_init(attributes)
    c.pthread_attr_setstacksize(attributes, WORKER_STACK)
    c.sigfillset(blocked)
    c.pthread_sigmask(SIG_SETMASK, blocked, previous)
    while POOL.workers < workers:
        c.sem_init(address_of(share_of(POOL.workers + 1).semaphore), 0, 0)
        if c_int(c.pthread_create(handle, attributes, work, POOL.workers + 1)):
            workers = 0
        else:
            POOL.workers += 1
            if has_mask:
                c.pthread_setaffinity_np(handle[0], MASK_WORDS * WORD, mask)
    c.pthread_sigmask(SIG_SETMASK, previous, 0)
    c.pthread_attr_destroy(attributes)


def drop_scratch() -> None:
    if POOL.scratch_block:
        give_back(POOL.scratch_block)
    POOL.scratch_block = Block(0)
    POOL.scratch_room = 0


def reserve_scratch(size: int, sharers: int) -> int:
    """Every seat gets room, since a thread that is late from an earlier launch may join this one."""
    if sharers > POOL.seats:
        drop_scratch()
        POOL.seats = sharers
    if size > POOL.scratch_room:
        drop_scratch()
        room = size + SHARE_BYTES - 1 & -SHARE_BYTES
        POOL.scratch_block = take_block(room * POOL.seats)
        if not POOL.scratch_block:
            return False
        POOL.scratch_room = room
    JOB.scratch = POOL.scratch_block + LINE
    JOB.scratch_stride = POOL.scratch_room
    return True


def run_alone(call: Call, task: int, closure: int, count: int, scratch_size: int) -> None:
    block = Block(0)
    if scratch_size:
        block = take_block(scratch_size)
        if not block:
            call.status = OUT_OF_MEMORY
    grain = count // CHUNKS_PER_THREAD + 1
    begin = 0
    while begin < count and not call.status:
        jump(task, call, closure, begin, min(begin + grain, count), block + LINE)
        begin += grain
        tw_poll(call)
    if block:
        give_back(block)


def run_together(call: Call, count: int, sharers: int) -> None:
    grain = (count - 1) // (sharers * CHUNKS_PER_THREAD) + 1
    chunks = (count - 1) // grain + 1
    JOB.job_call = call
    JOB.task_count = count
    JOB.grain = grain
    JOB.sharers = sharers
    JOB.job_guests = call.guests
    UNFINISHED[0] = chunks
    for thread in range(sharers):
        share = share_of(thread)
        front = (thread * chunks + sharers - 1) // sharers
        share.chunks = front + ((thread + 1) * chunks + sharers - 1) // sharers * BACK
        fetch_add(address_of(share.ticket), 1)
        if thread > call.guests and share.asleep and exchange(address_of(share.asleep), 0):
            c.sem_post(address_of(share.semaphore))
    drain_all(0)
    unfinished = UNFINISHED[0]
    while unfinished:
        if not spin_while(UNFINISHED, unfinished):
            while UNFINISHED[0] == unfinished:
                c.usleep(20)
                tw_poll(call)
        unfinished = UNFINISHED[0]


def tw_launch(call: Call, task: int, closure: int, count: int, scratch_size: int) -> None:
    """Runs `task(call, closure, begin, end, scratch)` over ranges that cover 0 to `count`."""
    if count <= 0:
        return
    sharers = min(call.threads, count)
    if sharers == 1 or scratch_size >> 46 or POOL.busy or exchange(address_of(POOL.busy), 1):
        run_alone(call, task, closure, count, scratch_size)
        return
    call.has_shared = True
    if max(POOL.workers, call.guests) < sharers - 1:
        hire(sharers - 1)
    sharers = min(sharers, max(POOL.workers, call.guests) + 1)
    if reserve_scratch(scratch_size, sharers):
        JOB.task = task
        JOB.closure = closure
        run_together(call, count, sharers)
    else:
        run_alone(call, task, closure, count, scratch_size)
    if POOL.scratch_room > KEPT_SCRATCH:
        drop_scratch()
    POOL.busy = 0


def reset_pool() -> None:
    """After `fork`, which copies no worker."""
    c.memset(SHARES, 0, MAX_THREADS * SHARE_BYTES)
    c.memset(POOL, 0, SHARE_BYTES)
    c.memset(JOB, 0, SHARE_BYTES)
