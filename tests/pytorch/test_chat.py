"""examples/chat.py on a tiny random model: its replies are those of `generate()`."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import tilewright

transformers = pytest.importorskip("transformers")
EXAMPLES = Path(__file__).parents[2] / "examples"
TEMPLATE = "{% for message in messages %}{{ message.content }} w1 {% endfor %}w2"


def test_replies_match_generate_and_need_no_pytorch(tmp_path, monkeypatch):
    from tokenizers import Tokenizer, models, pre_tokenizers

    monkeypatch.syspath_prepend(EXAMPLES)
    import chat

    sizes = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 48, "max_position_embeddings": 64}
    heads = {"num_hidden_layers": 1, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(**sizes, **heads, initializer_range=0.5, eos_token_id=None)
    model = transformers.LlamaForCausalLM(config)
    model.save_pretrained(tmp_path)
    tokenizer = Tokenizer(models.WordLevel({f"w{number}": number for number in range(50)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "chat_template.jinja").write_text(TEMPLATE)
    chat.build(str(tmp_path), None, artifact := tmp_path / "model.twm")

    messages, expected, history = ["w7 w8 w9", "w30"], [], ""
    for message in messages:
        prompt = torch.tensor([tokenizer.encode(f"{history}{message} w1 w2").ids])
        reply = model.generate(prompt, max_new_tokens=6, do_sample=False)[0, prompt.shape[1] :]
        expected.append(tokenizer.decode(reply.tolist()))
        history += f"{message} w1 {expected[-1]} w1 "
    script = "import sys, chat; chat.main(); assert 'torch' not in sys.modules"
    command = [sys.executable, "-c", script, tmp_path, "--artifact", artifact, "--tokens", "6"]
    done = subprocess.run(command, input="\n".join(messages), capture_output=True, text=True, cwd=EXAMPLES)
    assert (done.returncode, done.stderr, done.stdout.splitlines()) == (0, "", expected)

    main, tokens = tilewright.load(artifact).main, np.int64([[3, 4, 5]])
    main(tokens, np.arange(3))
    before = main(tokens[:, :1], np.int64([3]))
    for wrong_tokens, positions in ((tokens + 45, np.arange(3)), (tokens, np.arange(-1, 2))):
        with pytest.raises(tilewright.Error, match="out of bounds"):
            main(wrong_tokens, positions)
    np.testing.assert_array_equal(main(tokens[:, :1], np.int64([3])), before)
