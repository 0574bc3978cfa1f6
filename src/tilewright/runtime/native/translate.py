"""Translates the support code from its subset of Python to LLVM IR."""

import ast
import inspect
from collections.abc import Sequence
from types import ModuleType

from tilewright.runtime.native import subset
from tilewright.runtime.native.subset import WORD, Primitive, Record, Static
from tilewright.runtime.native.text import FunctionText

EXPORTED = "tw_"
"""Functions whose names start so are visible to the linker."""

_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.FloorDiv: "udiv",  # never used on a negative number
    ast.Mod: "urem",
    ast.LShift: "shl",
    ast.RShift: "ashr",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "slt",
    ast.LtE: "sle",
    ast.Gt: "sgt",
    ast.GtE: "sge",
}
_RELAX = {"x86_64": "call void @llvm.x86.sse2.pause()", "aarch64": "call void @llvm.aarch64.isb(i32 15)"}


def translate(modules: Sequence[ModuleType], architecture: str) -> str:
    """Every function of some modules, as one LLVM module."""
    declarations: dict[str, str] = {}
    definitions = [
        _Function(vars(module), declarations, architecture).define(node)
        for module in modules
        for node in ast.parse(inspect.getsource(module)).body
        if isinstance(node, ast.FunctionDef)
    ]
    return "\n".join([*declarations.values(), *definitions])


class _Function(FunctionText):
    def __init__(self, names: dict[str, object], declarations: dict[str, str], architecture: str):
        super().__init__()
        self.names = names
        self.declarations = declarations
        self.architecture = architecture
        self.variables: dict[str, str] = {}

    def define(self, node: ast.FunctionDef) -> str:
        parameters = [parameter.arg for parameter in node.args.args]
        for parameter in parameters:
            self.assign(ast.Name(parameter), f"%in.{parameter}")
        self.statements(node.body[1:] if ast.get_docstring(node, clean=False) else node.body)
        self.do("ret i64 0")
        linkage = "" if node.name.startswith(EXPORTED) else "internal "
        listed = ", ".join(f"i64 %in.{parameter}" for parameter in parameters)
        return self.definition(f"{linkage}i64 @{node.name}({listed}) nounwind")

    def statements(self, nodes: Sequence[ast.stmt]) -> None:
        for node in nodes:
            self.statement(node)

    def statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Expr(value):
                self.value(value)
            case ast.Assign([target], value):
                self.assign(target, self.value(value))
            case ast.AugAssign(target, operator, value):
                self.assign(target, self.value(ast.BinOp(target, operator, value)))
            case ast.Return(value):
                self.do(f"ret i64 {0 if value is None else self.value(value)}")
                self.start(self.fresh("unreached"))
            case ast.If(test, body, otherwise):
                yes, no, end = self.fresh("then"), self.fresh("else"), self.fresh("end")
                self.test(test, yes, no)
                for label, side in ((yes, body), (no, otherwise)):
                    self.start(label)
                    self.statements(side)
                    self.jump(end)
                self.start(end)
            case ast.While(test, body, []):
                head, inside, end = self.fresh("while"), self.fresh("do"), self.fresh("end")
                self.jump(head)
                self.start(head)
                self.test(test, inside, end)
                self.start(inside)
                self.statements(body)
                self.jump(head)
                self.start(end)
            case ast.For(target, ast.Call(ast.Name("range"), [*first, stop]), body, []):
                self.assign(target, self.value(first[0]) if first else "0")
                step = ast.AugAssign(ast.Name(ast.unparse(target)), ast.Add(), ast.Constant(1))
                self.statement(ast.While(ast.Compare(target, [ast.Lt()], [stop]), [*body, step], []))
            case _:
                raise SyntaxError(f"outside the subset: {ast.unparse(node)}")

    def test(self, node: ast.expr, yes: str, no: str) -> None:
        match node:
            case ast.UnaryOp(ast.Not(), operand):
                self.test(operand, no, yes)
            case ast.BoolOp(operator, [*leading, last]):
                for operand in leading:
                    rest = self.fresh("rest")
                    self.test(operand, *((rest, no) if isinstance(operator, ast.And) else (yes, rest)))
                    self.start(rest)
                self.test(last, yes, no)
            case ast.Compare(left, [operator], [right]):
                operands = f"{self.value(left)}, {self.value(right)}"
                self.branch(self.let(f"icmp {_OPERATORS[type(operator)]} i64 {operands}"), yes, no)
            case _:
                self.branch(self.let(f"icmp ne i64 {self.value(node)}, 0"), yes, no)

    def assign(self, target: ast.expr, value: str) -> None:
        if isinstance(target, ast.Name):
            if target.id not in self.variables:
                self.variables[target.id] = self.slot("i64")
            self.do(f"store i64 {value}, ptr {self.variables[target.id]}")
        else:
            self.do(f"store atomic i64 {value}, ptr {self.pointer(self.address(target))} release, align 8")

    def pointer(self, word: str) -> str:
        return self.let(f"inttoptr i64 {word} to ptr")

    def address(self, node: ast.expr) -> str:
        if isinstance(node, ast.Name):
            return self.global_value(node.id)
        if isinstance(node, ast.Attribute):
            return self.let(f"add i64 {self.value(node.value)}, {Record.offsets[node.attr]}")
        assert isinstance(node, ast.Subscript)
        return self.value(
            ast.BinOp(node.value, ast.Add(), ast.BinOp(node.slice, ast.Mult(), ast.Constant(WORD)))
        )

    def value(self, node: ast.expr) -> str:
        match node:
            case ast.Constant(int(number)):
                return str(int(number))
            case ast.Constant(bytes(text)):
                name, escaped = f"text.{text.hex()}", "".join(f"\\{byte:02x}" for byte in text)
                self.declarations[name] = (
                    f'@{name} = private constant [{len(text) + 1} x i8] c"{escaped}\\00"'
                )
                return self.let(f"ptrtoint ptr @{name} to i64")
            case ast.Name(name) if name in self.variables:
                return self.let(f"load i64, ptr {self.variables[name]}")
            case ast.Name(name):
                return self.global_value(name)
            case ast.Attribute() | ast.Subscript():
                return self.let(f"load atomic i64, ptr {self.pointer(self.address(node))} acquire, align 8")
            case ast.UnaryOp(ast.USub(), operand):
                return self.let(f"sub i64 0, {self.value(operand)}")
            case ast.BinOp(left, operator, right):
                return self.let(f"{_OPERATORS[type(operator)]} i64 {self.value(left)}, {self.value(right)}")
            case ast.Call(ast.Name(name), [argument]) if name == "address_of":
                return self.address(argument)
            case ast.Call(callee, arguments, []):
                return self.call(callee, [self.value(argument) for argument in arguments])
        raise SyntaxError(f"outside the subset: {ast.unparse(node)}")

    def global_value(self, name: str) -> str:
        meaning = self.names[name]
        if isinstance(meaning, int):
            return str(int(meaning))
        if isinstance(meaning, Static):
            name = meaning.name
            self.declarations[name] = (
                f"@{name} = internal global [{meaning.size} x i8] zeroinitializer, align 64"
            )
        return self.let(f"ptrtoint ptr @{name} to i64")

    def call(self, callee: ast.expr, arguments: list[str]) -> str:
        def plain(target: str, words: Sequence[str]) -> str:
            return self.let(f"call i64 {target}({', '.join(f'i64 {word}' for word in words)})")

        if isinstance(callee, ast.Attribute):
            parameters = ", ".join(["i64"] * len(arguments))
            self.declarations[callee.attr] = f"declare i64 @{callee.attr}({parameters}) nobuiltin"
            return plain(f"@{callee.attr}", arguments)
        name = ast.unparse(callee)
        if name in ("min", "max"):
            return plain(f"@llvm.s{name}.i64", arguments)
        meaning = self.names[name]
        if meaning is subset.jump:
            return plain(self.pointer(arguments[0]), arguments[1:])
        if meaning is subset.relax:
            self.do(_RELAX[self.architecture])
            return "0"
        if isinstance(meaning, Primitive):
            pointer, last = self.pointer(arguments[0]), ""
            for instruction in meaning.instructions:
                last = self.let(instruction.format(*arguments, p=pointer, last=last))
            return last
        return arguments[0] if isinstance(meaning, type) else plain(f"@{name}", arguments)
