"""Chat with a language model from the Hugging Face hub, or from a folder.

    python examples/chat.py HuggingFaceTB/SmolLM2-135M-Instruct --weights int4

The first run compiles the model into one `.twm` file, which needs PyTorch and `transformers`. Chatting then
loads only that file and the tokenizer. Each line of standard input is a message.
"""

import argparse
import json
import multiprocessing
import sys
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import snapshot_download
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import tilewright

POSITIONS = 2048
"""The capacity of the cache, unless the model knows fewer."""

Message = dict[str, str]


def export(name: str) -> Any:
    """`main(input_ids, cache_position)` takes any number of tokens, and gives the last one's logits.

    The keys and values are buffers that it changes, so they become the compiled module's state.
    """
    import torch
    from transformers import AutoModelForCausalLM
    from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

    class LastLogits(TorchExportableModuleWithStaticCache):
        def forward(self, input_ids: torch.Tensor, cache_position: torch.Tensor) -> torch.Tensor:
            return super().forward(input_ids, cache_position=cache_position)[:, -1]

    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    model.generation_config.update(use_cache=True, cache_implementation="static")
    positions = capacity(model.config.to_dict())
    tokens = torch.export.Dim("tokens", min=1, max=positions)
    with torch.no_grad():
        return torch.export.export(
            LastLogits(model, batch_size=1, max_cache_len=positions),
            (torch.zeros(1, 3, dtype=torch.int64), torch.arange(3)),
            dynamic_shapes=({1: tokens}, {0: tokens}),
        )


def capacity(config: dict[str, Any]) -> int:
    """A static cache knows no sliding window, so it must be no longer than one."""
    window = config.get("sliding_window") if config.get("use_sliding_window", True) else None
    return min(
        filter(None, [POSITIONS, config.get("max_position_embeddings"), config.get("n_positions"), window])
    )


def build(name: str, weights: str | None, path: Path) -> None:
    tilewright.compile(export(name), weights=weights, cache=False).save(path)


class Chat:
    def __init__(self, folder: Path, main: Callable[..., Any], temperature: float, seed: int | None):
        def read(file: str) -> dict[str, Any]:
            return json.loads((folder / file).read_bytes()) if (folder / file).exists() else {}

        self.main, self.temperature, self.random = main, temperature, np.random.default_rng(seed)
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.settings, self.positions = read("tokenizer_config.json"), capacity(read("config.json"))
        if (file := folder / "chat_template.jinja").exists():
            self.settings["chat_template"] = file.read_text("utf-8")
        self.ends = np.ravel({**read("config.json"), **read("generation_config.json")}.get("eos_token_id"))
        self.messages: list[Message] = []
        self.cached: list[int] = []
        """The tokens whose keys and values the module holds."""

    def reply(self, text: str, most: int) -> Iterator[str]:
        """Earlier turns are forgotten, oldest first, when the cache has no room for them and a reply."""
        messages = [*self.messages, {"role": "user", "content": text}]
        while len(tokens := self._prompt(messages)) + most > self.positions and len(messages) > 1:
            del messages[:2]
        if len(tokens) >= self.positions:
            raise ValueError(f"that is {len(tokens)} tokens, and the model has room for {self.positions - 1}")
        stream, answer = DecodeStream(skip_special_tokens=True), ""
        for _ in range(min(most, self.positions - len(tokens))):
            tokens.append(self._next(tokens))
            if tokens[-1] in self.ends:
                break
            answer += (piece := stream.step(self.tokenizer, tokens[-1]) or "")
            yield piece
        self.messages = [*messages, {"role": "assistant", "content": answer}]

    def _prompt(self, messages: list[Message]) -> list[int]:
        """A model with no chat template continues the last message."""
        if (template := self.settings.get("chat_template")) is None:
            return list(self.tokenizer.encode(messages[-1]["content"]).ids)
        special = {
            key: token["content"] if isinstance(token, dict) else token
            for key, token in self.settings.items()
            if key.endswith("_token")
        }
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        text = environment.from_string(template).render(
            messages=messages, add_generation_prompt=True, strftime_now=datetime.now().strftime, **special
        )
        return list(self.tokenizer.encode(text, add_special_tokens=False).ids)

    def _next(self, tokens: list[int]) -> int:
        """Runs only the tokens that the cache does not hold yet."""
        known = min(len(self.cached), len(tokens) - 1)
        start = next((place for place in range(known) if self.cached[place] != tokens[place]), known)
        logits = self.main(np.array([tokens[start:]]), np.arange(start, len(tokens)))[0]
        self.cached = list(tokens)
        if self.temperature:
            logits = logits / self.temperature + self.random.gumbel(size=logits.shape)
        return int(logits.argmax())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", help="its name on the hub, or its folder")
    parser.add_argument(
        "--weights", choices=["bf16", "int8", "int4"], help="how to store them; f32 by default"
    )
    parser.add_argument("--artifact", type=Path, help="the .twm file; named after the model by default")
    parser.add_argument("--temperature", type=float, default=0.0, help="0 takes the likeliest token")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--tokens", type=int, default=512, help="the most in one reply")
    arguments = parser.parse_args()
    name, folder = arguments.model, Path(arguments.model)
    if not folder.is_dir():
        folder = Path(snapshot_download(name, allow_patterns=["*config.json", "tokenizer.json", "*.jinja"]))
    path = arguments.artifact or Path(f"{Path(name).resolve().name}-{arguments.weights or 'f32'}.twm")
    if not path.exists():
        print(f"Compiling {name} into {path}", file=sys.stderr)
        # In a process of its own, so that this one never loads PyTorch.
        compiler = multiprocessing.get_context("spawn").Process(
            target=build, args=(name, arguments.weights, path)
        )
        compiler.start()
        compiler.join()
        if compiler.exitcode:
            sys.exit(1)
    chat = Chat(folder, tilewright.load(path).main, arguments.temperature, arguments.seed)
    while True:
        try:
            text = input("> " if sys.stdin.isatty() else "").strip()
            for piece in chat.reply(text, arguments.tokens) if text else ():
                print(piece, end="", flush=True)
            print()
        except ValueError as error:
            print(error, file=sys.stderr)
        except (EOFError, KeyboardInterrupt):
            return


if __name__ == "__main__":
    main()
