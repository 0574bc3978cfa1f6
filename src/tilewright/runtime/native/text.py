"""The text of one LLVM function. Building strings is several times faster than `llvmlite.ir`."""


class FunctionText:
    def __init__(self) -> None:
        self.prologue: list[str] = []
        """Instructions for the start of the entry block."""
        self.lines: list[str] = []
        self.block = "entry"
        self._count = 0

    def fresh(self, stem: str = "%v") -> str:
        self._count += 1
        return f"{stem}{self._count}"

    def do(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}")

    def let(self, instruction: str) -> str:
        """Adds an instruction and returns the name of its result."""
        name = self.fresh()
        self.lines.append(f"  {name} = {instruction}")
        return name

    def slot(self, type: str, alignment: int = 8) -> str:
        """Stack memory, reserved once however often control passes here."""
        name = self.fresh()
        self.prologue.append(f"  {name} = alloca {type}, align {alignment}")
        return name

    def start(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.block = label

    def jump(self, label: str) -> None:
        self.do(f"br label %{label}")

    def branch(self, condition: str, if_true: str, if_false: str) -> None:
        self.do(f"br i1 {condition}, label %{if_true}, label %{if_false}")

    def definition(self, heading: str) -> str:
        return "\n".join([f"define {heading} {{", "entry:", *self.prologue, *self.lines, "}", ""])
