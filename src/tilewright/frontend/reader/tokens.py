"""xDSL's parser on our lexer, with quicker forms of the steps that it takes for every token."""

from typing import Any, cast

from xdsl.utils.lexer import Input
from xdsl.utils.mlir_lexer import MLIRToken, MLIRTokenKind, PunctuationSpelling

from tilewright.dialects import LazyContext
from tilewright.dialects.array import ElementsParser
from tilewright.frontend.reader.lexer import Lexer, Token
from tilewright.frontend.reader.source import Source


class TokenParser(ElementsParser):
    def __init__(self, source: Source):
        super().__init__(LazyContext(), "")
        self._parser_state.lexer = Lexer(Input(source.text, source.name))
        self.source = source

    @property
    def pos(self) -> int:
        return cast(Token, self._parser_state.current_token).start

    def _consume_token(self, expected_kind: MLIRTokenKind | None = None) -> MLIRToken:
        state = self._parser_state
        token = state.current_token
        if expected_kind is not None and token.kind is not expected_kind:
            self.raise_error(f"unexpected '{token.text}'")
        state.current_token = state.lexer.lex()
        return token

    def parse_optional_characters(self, text: str) -> str | None:
        state = self._parser_state
        if state.current_token.text != text:
            return None
        state.current_token = state.lexer.lex()
        return text

    def parse_characters(self, text: str, context_msg: str = "") -> str:
        if self.parse_optional_characters(text) is None:
            found = self._current_token.text
            found = f"'{found[:40]}'" if found else "the end of the file"
            self.raise_error(f"expected '{text}'{context_msg}, but found {found}")
        return text

    def parse_optional_keyword(self, keyword: str) -> str | None:
        return self.parse_optional_characters(keyword)

    def parse_optional_punctuation(self, punctuation: PunctuationSpelling) -> Any:
        return self.parse_optional_characters(punctuation)

    def parse_punctuation(self, punctuation: PunctuationSpelling, context_msg: str = "") -> Any:
        return self.parse_characters(punctuation, context_msg)
