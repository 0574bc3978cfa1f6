"""Runs the cores' own LLVM IR on the host.

The module is compiled once, with the intrinsics defined and a guard on every load and store. It is
then loaded once for each core, with its globals bound to that tile's buffers, as a linker script
would. Each core has a thread, so that an acquire can block; only one thread runs at a time.
"""

import ctypes
import re
import threading
import weakref
from collections.abc import Callable, Generator
from queue import SimpleQueue

import numpy as np

from tilewright.elements import Array
from tilewright.errors import Error
from tilewright.runtime.aie.array import Touch
from tilewright.runtime.aie.device import WORD, Device
from tilewright.runtime.aie.intrinsics import NO_BUFFER, Fault, Slot, definitions
from tilewright.runtime.aie.program import Step, Tile, entry_name
from tilewright.runtime.cpu import host, llvm

_LOCK_FUNCTION = ctypes.CFUNCTYPE(None, ctypes.c_int32, ctypes.c_int32)

_PASSES = ("always_inliner", "simplify_cfg", "instruction_combine", "simplify_cfg")

_TARGET = re.compile(r"^target .*$", re.MULTILINE)
_INTRINSIC = re.compile(r"^declare .* @llvm\.aie2\.([\w.]+)\(.*$", re.MULTILINE)
_ACCESS = re.compile(
    r"^  (?P<head>(?:\S+ = )?(?P<verb>load|store) (?P<type><\d+ x \w+>|\w+).*?), "
    r"(?P<pointer>ptr .*), (?P<align>align \d+).*$",
    re.MULTILINE,
)

_FAULTS = {
    Fault.ALIGNMENT: "makes a vector access at byte {} of its memory, which is not aligned",
    Fault.CONFIGURATION: "multiplies with the conf word {}, which is no simulated mode of that instruction",
    Fault.CONTROL: "sets a control register to {}, which is not a simulated rounding mode",
    Fault.SHUFFLE: "shuffles in mode {}, which is not simulated",
}


class HostCode:
    def __init__(self, source: str, device: Device):
        library = definitions(device.core.memory_bytes, device.access_bytes)
        self.buffers: list[str] = re.findall(r"^@(\w+) = external global", source, re.MULTILINE)
        for name in _INTRINSIC.findall(source):
            if f"@aie2.{name}(" not in library:
                raise Error(f"the simulator does not define the intrinsic llvm.aie2.{name}")
        text = _guarded(_INTRINSIC.sub("", source)).replace("@llvm.aie2.", "@aie2.") + library
        triple = f"{host.architecture()}-unknown-linux-gnu"
        self.image = llvm.translate(_TARGET.sub("", text), triple, host.features(), _PASSES)


def _guarded(text: str) -> str:
    """`text` with the address of each load and store passed through `@core.guard`."""

    def guard(access: re.Match[str]) -> str:
        name = f"%guarded.{access.start()}"
        size = f"ptrtoint (ptr getelementptr ({access['type']}, ptr null, i64 1) to i64)"
        slot = Slot.TOUCHED + (NO_BUFFER if access["verb"] == "store" else 0)
        return (
            f"  {name} = call ptr @core.guard({access['pointer']}, i64 {size}, i64 {slot})\n"
            f"  {access['head']}, ptr {name}, {access['align']}"
        )

    return _ACCESS.sub(guard, text)


class Core:
    """One core with the code loaded. It can run any number of times, one at a time."""

    def __init__(self, code: HostCode, tile: Tile, memory: Array):
        self._tile = tile
        self._state = np.zeros(Slot.TOUCHED + 2 * NO_BUFFER, np.int32)
        self._owners = np.full(memory.size // WORD, NO_BUFFER, np.uint8)
        self._on_lock: Callable[[Step], None] = lambda _: None
        self._callbacks = {
            "aie2.acquire": _LOCK_FUNCTION(lambda lock, value: self._on_lock(Step("acquire", value, lock))),
            "aie2.release": _LOCK_FUNCTION(lambda lock, value: self._on_lock(Step("release", value, lock))),
        }
        addresses = {name: ctypes.cast(f, ctypes.c_void_p).value or 0 for name, f in self._callbacks.items()}
        for name, array in (("state", self._state), ("owners", self._owners), ("memory", memory)):
            addresses[f"core.{name}"] = array.ctypes.data
        for number, buffer in enumerate(tile.buffers):
            self._owners[buffer.address // WORD : (buffer.address + buffer.size) // WORD] = number
            addresses[buffer.name] = memory.ctypes.data + buffer.address
        if missing := [name for name in code.buffers if name not in addresses]:
            raise Error(f"the core of {tile} uses the buffer {missing[0]}, which the tile lacks")
        entry = entry_name(tile.column, tile.row)
        library = llvm.Library(code.image, addresses, [entry])
        weakref.finalize(self._state, library.close).atexit = False  # outlives a cycle's `__del__` methods
        self._entry = ctypes.CFUNCTYPE(None)(library.addresses[entry])

    def run(self) -> Generator[Step | Touch, None, None]:
        """The core's lock operations, each after the buffers it touched since the one before."""
        self._state[:] = 0
        done: list[Step | Touch | Error | None] = []
        core_turn, simulator_turn = SimpleQueue[None](), SimpleQueue[None]()

        def on_lock(step: Step) -> None:
            done.extend([*self._findings(), step])
            if step.action == "acquire":
                simulator_turn.put(None)
                core_turn.get()

        def execute() -> None:
            self._entry()
            done.extend([*self._findings(), None])
            simulator_turn.put(None)

        self._on_lock = on_lock
        thread = threading.Thread(target=execute, name=f"core of {self._tile}", daemon=True)
        thread.start()
        try:
            while True:
                simulator_turn.get()
                for event in done:
                    if event is None:
                        return
                    if isinstance(event, Error):
                        raise event
                    yield event
                done.clear()
                core_turn.put(None)
        finally:
            # Native frames cannot be unwound, so a core that is given up runs to its end without locks.
            self._on_lock = lambda _: None
            core_turn.put(None)
            thread.join()

    def _findings(self) -> list[Touch | Error]:
        state, buffers = self._state, self._tile.buffers
        if fault := state[Slot.FAULT]:
            return [Error(f"the core of {self._tile} {self._describe(Fault(fault), state[Slot.DETAIL])}")]
        touched = state[Slot.TOUCHED :]
        slots = touched.nonzero()[0].tolist()
        touched[:] = 0
        # Writes come first: a core may read back what it has just written.
        return [Touch(buffers[slot % NO_BUFFER].name, slot >= NO_BUFFER) for slot in reversed(slots)]

    def _describe(self, fault: Fault, detail: int) -> str:
        if fault != Fault.ADDRESS:
            return _FAULTS[fault].format(detail)
        below = [buffer for buffer in self._tile.buffers if buffer.address <= detail]
        if not below:
            return f"touches byte {detail} of its memory, where there is no buffer"
        buffer = max(below, key=lambda buffer: buffer.address)
        return (
            f"goes past the {buffer.size} bytes of buffer {buffer.name}, at offset {detail - buffer.address}"
        )
