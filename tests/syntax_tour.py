"""The programs of `input/tour`, which between them use every form of syntax, and mutations of them.

`python tests/syntax_tour.py FIRST_SEED COUNT` compiles mutations, and prints those that end in anything but a module
or a `tilewright.Error`.
"""

import random
import re
import sys
import traceback
from pathlib import Path

import tilewright

PROGRAMS = {
    f"{file.stem}.{re.findall(r'func (?:public )?@([a-z_]+)', part)[0]}": part
    for file in sorted((Path(__file__).parent / "input" / "tour").glob("*.mlir"))
    for part in file.read_text("utf-8").split("// -----\n")
}

_TOKEN = re.compile(r"""\s+|//.*|"[^"\n]*"|[%@#^!]?[a-zA-Z_][\w.$]*|%\d+|\d+|.""")
_ODD = (
    "0",
    "-1",
    "1",
    "9223372036854775807",
    "-9223372036854775808",
    "1" * 30,
    "?",
    "*",
    "\0",
    "é",
    '"',
    "1.5",
    "[]",
    "{}",
)


def _kind(token: str) -> str:
    return "0" if token[0].isdigit() else "op" if "." in token else "word" if token[0].isalpha() else token[0]


_VOCABULARY: dict[str, list[str]] = {}
for _token in sorted(
    {token for text in PROGRAMS.values() for token in _TOKEN.findall(text) if token.strip()}
):
    _VOCABULARY.setdefault(_kind(_token), []).append(_token)


def mutated(text: str, rng: random.Random) -> str:
    """Mostly with a token changed for one of its kind, so that many mutations get past the parser."""
    tokens = _TOKEN.findall(text)
    places = [place for place, token in enumerate(tokens) if token.strip()]
    place, other = rng.choice(places), tokens[rng.choice(places)]
    old = tokens[place]
    alike = [token for token in tokens if token.strip() and _kind(token) == _kind(old)]
    new = rng.choice(
        [rng.choice(alike)] * 3
        + [rng.choice(_VOCABULARY.get(_kind(old), _ODD))] * 2
        + [rng.choice(_ODD), other, "", old * 2]
    )
    if rng.random() < 0.3:  # Types and names must agree with their other uses.
        return "".join(new if token == old else token for token in tokens)
    return "".join([*tokens[:place], new, *tokens[place + 1 :]])


def mutation(seed: int) -> str:
    rng = random.Random(seed)
    return mutated(rng.choice(list(PROGRAMS.values())), rng)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        try:
            tilewright.compile(mutation(seed), cache=False)
        except tilewright.Error:
            pass
        except Exception:
            print(f"// seed {seed}\n{mutation(seed)}\n{traceback.format_exc()}")
