"""Reads which passes to run, from flags such as `--pass="a=1 b=2"` or from a `--pass-pipeline`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.errors import Error

_ANCHORS = ("builtin.module", "func.func", "any")
_GROUP = r"""\{[^{}]*\}|"[^"]*"|'[^']*'"""
_SETTING = re.compile(rf"([^\s=]+)(?:=({_GROUP}|\S*))?")
_TOKEN = re.compile(rf"""\s*(?:([\w.-]+)\s*(?:(\()|\{{((?:{_GROUP}|[^{{}}"'])*)\}})?|([,)]))\s*""")


@dataclass(frozen=True)
class Request:
    name: str
    settings: dict[str, str]
    anchors: tuple[str, ...] = ()
    """The ops that it is nested under, from below the outermost module inwards."""

    @staticmethod
    def of(name: str, settings: str, anchors: Sequence[str] = ()) -> "Request":
        """A key without a value is a boolean that is set. A value may be in quotes or braces."""
        values = {key: value.strip("{}\"'") for key, value in _SETTING.findall(settings)}
        return Request(name, values, tuple(anchors))


def from_flag(flag: str) -> Request:
    name, _, settings = flag.removeprefix("--").partition("=")
    return Request.of(name, settings)


def from_pipeline(text: str) -> list[Request]:
    """Reads a pipeline such as `builtin.module(func.func(cse), linalg-tile{tile-sizes=2})`."""
    requests, anchors, position, expects_pass = [], list[str](), 0, True
    while position < len(text):
        token = _TOKEN.match(text, position)
        name, opens, settings, mark = token.groups() if token else (None,) * 4
        if (
            token is None
            or (mark == ")" and not anchors)
            or (mark != ")" and (name is not None) != expects_pass)
        ):
            raise Error(f"--pass-pipeline cannot be read from '{text[position:]}' on")
        if opens and name not in _ANCHORS:
            raise Error(
                f"--pass-pipeline cannot nest passes under '{name}', only under {', '.join(_ANCHORS)}"
            )
        if name and opens:
            anchors.append(name)
        elif name:
            nested = anchors if anchors[:1] == ["func.func"] else anchors[1:]
            requests.append(Request.of(name, settings or "", nested))
        elif mark == ")":
            anchors.pop()
        position, expects_pass = token.end(), bool(opens) or mark == ","
    if anchors:
        raise Error("--pass-pipeline lacks a closing parenthesis")
    return requests
