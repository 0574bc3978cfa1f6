"""The parser behind `frontend.parse`: xDSL's, with a faster lexer, scopes, arrays and limits."""
