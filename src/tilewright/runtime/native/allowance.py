"""How many threads a C library's process can keep busy. `cpu/host.py` is the same for Python."""

from tilewright.runtime.native.pool import MASK_WORDS, MAX_THREADS, read_processors, tw_allow
from tilewright.runtime.native.subset import WORD, Words, c, c_int, jump, stack_words

TEXT_BYTES = 4096
PATH_BYTES = TEXT_BYTES + 64
"""Room for a cgroup's path between its mount and a file's name."""
SLASH = ord("/")


def thread_count() -> int:
    if (
        c.getenv(b"OMP_PROC_BIND")
        or c.getenv(b"OMP_PLACES")
        or c.getenv(b"GOMP_CPU_AFFINITY")
        or c.getenv(b"KMP_AFFINITY")
    ):
        allow_openmp_processors()
    mask = Words(stack_words(MASK_WORDS))
    if not read_processors(mask):
        return 1
    count = 0
    for processor in range(MAX_THREADS):
        count += mask[processor // 64] >> processor % 64 & 1
    return min(count, process_quota())


def allow_openmp_processors() -> None:
    count_places = c.dlsym(0, b"omp_get_num_places")
    if not count_places:
        return
    members = Words(stack_words(MAX_THREADS // 2))  # C ints, two to a word
    for place in range(c_int(jump(count_places))):
        count = c_int(jump(c.dlsym(0, b"omp_get_place_num_procs"), place))
        if count <= MAX_THREADS:
            jump(c.dlsym(0, b"omp_get_place_proc_ids"), place, members)
            for member in range(count):
                tw_allow(c_int(members[member // 2] >> member % 2 * 32))


def process_quota() -> int:
    lines = stack_words(TEXT_BYTES // WORD)
    read_text(b"/proc/self", b"/cgroup", lines)
    line = c.strstr(lines, b":cpu,")
    if not line:
        line = c.strstr(lines, b":cpu:")
    if line:
        return group_quota(b"/sys/fs/cgroup/cpu", line, b"/cpu.cfs_quota_us", b"/cpu.cfs_period_us")
    line = c.strstr(lines, b"0::")
    if line:
        return group_quota(b"/sys/fs/cgroup", line, b"/cpu.max", 0)
    return MAX_THREADS


def group_quota(mount: object, line: int, quota_file: object, period_file: object) -> int:
    """The least of the group on `line` and those above it. With no `period_file`, one file has both."""
    folder = stack_words(PATH_BYTES // WORD)
    text = stack_words(TEXT_BYTES // WORD)
    rest = Words(stack_words(1))
    group = line + c.strcspn(line, b"/")
    top = c.stpcpy(folder, mount)
    c.strncat(folder, group, c.strcspn(group, b"\n"))
    least = MAX_THREADS
    while True:
        read_text(folder, quota_file, text)
        quota = c.strtol(text, rest, 10)
        if period_file:
            read_text(folder, period_file, text)
            rest[0] = text
        period = c.strtol(rest[0], 0, 10)
        if quota > 0 and period > 0:
            least = min(least, (quota + period - 1) // period)
        last = c.strrchr(top, SLASH)
        if not last:
            return least
        c.memset(last, 0, 1)


def read_text(folder: object, name: object, text: int) -> None:
    """Leaves `text` empty if there is no such file."""
    path = stack_words(PATH_BYTES // WORD)
    c.stpcpy(c.stpcpy(path, folder), name)
    c.memset(text, 0, TEXT_BYTES)
    file = c.fopen(path, b"re")
    if file:
        c.fread(text, 1, TEXT_BYTES - 1, file)
        c.fclose(file)
