"""MLIR's tokens from one regular expression. xDSL's lexer goes by character, and is several times slower."""

import re
from typing import cast

from xdsl.utils.exceptions import ParseError
from xdsl.utils.lexer import Input, Span
from xdsl.utils.mlir_lexer import KIND_BY_PUNCTUATION_SPELLING, MLIRLexer, MLIRToken, StringLiteral
from xdsl.utils.mlir_lexer import MLIRTokenKind as Kind

_SUFFIX = r"(?:[0-9]+|[a-zA-Z$._-][\w$.-]*)"
_STRING = r'"(?:[^"\\\n\v\f]++|\\["nt\\]|\\[0-9A-Fa-f]{2})*+"'
_PATTERNS: list[tuple[Kind | None, str]] = [
    (Kind.BARE_IDENT, r"[a-zA-Z_][\w$.]*"),
    (Kind.PERCENT_IDENT, f"%{_SUFFIX}"),
    (None, r"->|\{-#|#-\}|\.\.\.|[:,(){}\[\]<>=+*?|/-]"),
    (Kind.FLOAT_LIT, r"[0-9]++\.[0-9]*(?:[eE][+-]?[0-9]+)?"),
    (Kind.INTEGER_LIT, r"0x[0-9a-fA-F]+|[0-9]+"),
    (Kind.HASH_IDENT, f"#{_SUFFIX}"),
    (Kind.STRING_LIT, _STRING),
    (Kind.CARET_IDENT, rf"\^{_SUFFIX}"),
    (Kind.EXCLAMATION_IDENT, f"!{_SUFFIX}"),
    (Kind.AT_IDENT, rf"@(?:[a-zA-Z_][\w$.]*|{_STRING})"),
    (Kind.EOF, r"\Z"),
    (None, r"(?s:.)"),
]
_TOKEN = re.compile(rf"(?:\s+|//[^\n]*)*+(?:{'|'.join(f'({text})' for _, text in _PATTERNS)})", re.ASCII)
_KINDS = [None, *(kind for kind, _ in _PATTERNS)]


class Token:
    """What xDSL's parser asks of a token. Few tokens ever need their span."""

    __slots__ = ("input", "kind", "start", "text")

    def __init__(self, kind: Kind, text: str, start: int, input: Input[str]):
        self.kind, self.text, self.start, self.input = kind, text, start, input

    @property
    def span(self) -> Span[str]:
        return Span(self.start, self.start + len(self.text), self.input)


class Lexer(MLIRLexer):
    def lex(self) -> MLIRToken:
        match = _TOKEN.match(self.input.content, self.pos)
        assert match is not None and match.lastindex is not None
        text = match[match.lastindex]
        self.pos = end = match.end()
        kind = _KINDS[match.lastindex] or KIND_BY_PUNCTUATION_SPELLING.get(text)
        if kind is None:
            problem = (
                "this string is not closed, or has a bad escape" if text == '"' else f"unexpected {text!r}"
            )
            raise ParseError(Span(end - 1, end, self.input), problem)
        if kind is Kind.STRING_LIT and "\\" in text:
            try:
                StringLiteral(end - len(text), end, self.input).bytes_contents.decode()
            except UnicodeDecodeError:
                kind = Kind.BYTES_LIT
        return cast(MLIRToken, Token(kind, text, end - len(text), self.input))
