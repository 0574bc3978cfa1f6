"""Blocks of 64-byte-aligned memory, recycled so that a repeated call takes no page faults.

Sizes are rounded up to one of four classes for each power of two. A freed block waits in the list of
its class, where the most recently used, and so the warmest, comes first.
"""

from tilewright.runtime.native.abi import OUT_OF_MEMORY, Call
from tilewright.runtime.native.subset import (
    LINE,
    WORD,
    Record,
    Words,
    address_of,
    c,
    exchange,
    leading_zeros,
    static,
)

KEPT_BYTES = 512 << 20
"""The most that the free lists hold."""
LARGEST = 1 << 46
MAPPED_FROM = 128 << 10
PAGE = 4 << 10
HUGE_PAGE = 2 << 20
CLASSES = 4 * 48

READ_WRITE, PRIVATE_ANONYMOUS, MADV_HUGEPAGE = 0x3, 0x22, 14


class Block(Record):
    """The cache line before a block's data."""

    following: "Block"
    capacity: int
    size_class: int
    mapping: int
    """Where its mapping starts, or 0 if it came from `aligned_alloc`."""
    is_result: int


class Heap(Record):
    heap_lock: int
    """Guards the free lists, and the lists of calls."""
    free_bytes: int


HEAP: Heap = static("heap", LINE)
FREE: Words = static("free_lists", CLASSES * WORD)


def lock_heap() -> None:
    while exchange(address_of(HEAP.heap_lock), 1):
        c.sched_yield()


def take_block(size: int) -> Block:
    """A block of at least `size` bytes, or 0."""
    if size < 0 or size > LARGEST:
        return Block(0)
    last = max(size, 4 * LINE) - 1
    shift = 61 - leading_zeros(last)
    size_class = 4 * shift + (last >> shift & 3)
    lock_heap()
    block = Block(FREE[size_class])
    if block:
        FREE[size_class] = block.following
        HEAP.free_bytes -= block.capacity
    HEAP.heap_lock = 0
    if block:
        return block
    capacity = (last >> shift) + 1 << shift
    block = new_block(capacity)
    if not block:
        tw_trim()
        block = new_block(capacity)
    if block:
        block.capacity = capacity
        block.size_class = size_class
    return block


def new_block(capacity: int) -> Block:
    if capacity < MAPPED_FROM:
        block = Block(c.aligned_alloc(LINE, LINE + (capacity + LINE - 1 & -LINE)))
        if block:
            block.mapping = 0
        return block
    mapping = c.mmap(0, capacity + alignment_of(capacity), READ_WRITE, PRIVATE_ANONYMOUS, -1, 0)
    if mapping == -1:
        return Block(0)
    # NumPy's large arrays start just after a page. Results that started later in theirs would make
    # each load wait for the previous store, whose address looks the same in its low 12 bits.
    alignment = alignment_of(capacity)
    data = mapping + alignment & -alignment
    if alignment == HUGE_PAGE:
        c.madvise(data, capacity, MADV_HUGEPAGE)
    block = Block(data - LINE)
    block.mapping = mapping
    return block


def alignment_of(capacity: int) -> int:
    if capacity >= HUGE_PAGE:
        return HUGE_PAGE
    return PAGE


def destroy_block(block: Block) -> None:
    if block.mapping:
        c.munmap(block.mapping, block.capacity + alignment_of(block.capacity))
    else:
        c.free(block)


def give_back(block: Block) -> None:
    if block.capacity > KEPT_BYTES:
        destroy_block(block)
        return
    if HEAP.free_bytes + block.capacity > KEPT_BYTES:
        tw_trim()
    lock_heap()
    block.following = Block(FREE[block.size_class])
    FREE[block.size_class] = block
    HEAP.free_bytes += block.capacity
    HEAP.heap_lock = 0


def tw_trim() -> None:
    """Returns the free blocks to the system."""
    lock_heap()
    for size_class in range(CLASSES):
        while FREE[size_class]:
            block = Block(FREE[size_class])
            FREE[size_class] = block.following
            destroy_block(block)
    HEAP.free_bytes = 0
    HEAP.heap_lock = 0


def tw_allocate(call: Call, size: int) -> int:
    """Memory that lives until it is released or the call ends."""
    block = take_block(size)
    if not block:
        call.status = OUT_OF_MEMORY
        return 0
    block.is_result = 0
    lock_heap()
    block.following = Block(call.blocks)
    call.blocks = block
    HEAP.heap_lock = 0
    return block + LINE


def link_to(call: Call, data: int) -> Words:
    """The link in the call's list that points at the block of `data`, or the null link that ends the list."""
    link = Words(address_of(call.blocks))
    while link[0] and link[0] != data - LINE:
        link = Words(address_of(Block(link[0]).following))
    return link


def tw_release(call: Call, data: int) -> None:
    """Ignores memory that the call does not own, so a stray `memref.dealloc` does no harm."""
    lock_heap()
    link = link_to(call, data)
    block = Block(link[0])
    if block:
        link[0] = block.following
    HEAP.heap_lock = 0
    if block:
        give_back(block)


def tw_result(call: Call, data: int, size: int) -> int:
    """Hands memory to the caller: the block itself if the call owns it, and otherwise a copy."""
    block = Block(link_to(call, data)[0])
    if not block or block.is_result:
        copy = tw_allocate(call, size)
        if not copy:
            return 0
        c.memcpy(copy, data, size)
        block = Block(copy - LINE)
    block.is_result = 1
    return block + LINE


def tw_free(data: int) -> None:
    """Takes back a result."""
    if data:
        give_back(Block(data - LINE))


def release_blocks(call: Call) -> None:
    """Frees what a finished call still holds, bar the results of one that succeeded."""
    while call.blocks:
        block = Block(call.blocks)
        call.blocks = block.following
        if call.status or not block.is_result:
            give_back(block)


def reset_heap() -> None:
    """After `fork`: a thread that no longer exists may have left the lists half changed."""
    if HEAP.heap_lock:
        c.memset(FREE, 0, CLASSES * WORD)
        c.memset(HEAP, 0, LINE)
