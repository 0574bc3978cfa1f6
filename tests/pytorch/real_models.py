"""Pretrained models, as downloaded, through torch.compile with fallback off, against eager mode.

    python tests/pytorch/real_models.py [NAME...]

It needs `transformers`, and `timm` for DETR.
"""

import argparse
import sys
import time
from functools import partial

import torch
import transformers
from torch.testing import assert_close

SENTENCES = [
    "Compilers are fun.",
    "A tensor compiler turns a model into native code for one machine.",
    "Yes.",
]
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def compiled(function):
    return torch.compile(function, backend="tilewright", options={"fallback": False})


def load(kind, name):
    return getattr(transformers, kind).from_pretrained(name).eval()


def compare(actual, expected):
    """Against the largest value, since a deep network's rounding errors are alike in all its results."""
    for name, theirs in expected.items():
        if torch.is_tensor(theirs):
            assert_close(actual[name], theirs, rtol=0, atol=1e-4 * theirs.abs().max().item())


def forward(kind, name, *inputs):
    model = load(kind, name)
    function = compiled(model)
    for each in inputs:
        compare(function(**each), model(**each))


def minilm():
    tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM)
    batches = [SENTENCES[:2], SENTENCES, [" ".join(SENTENCES)] * 4 + SENTENCES, SENTENCES[:1]]
    forward("AutoModel", MINILM, *(tokenizer(batch, padding=True, return_tensors="pt") for batch in batches))


def images(kind, name):
    forward(kind, name, {"pixel_values": torch.randn(1, 3, 224, 224)})


def generate(kind, name, inputs=None):
    """The same tokens, from the same scores."""
    model = load(kind, name).float()
    inputs = inputs or transformers.AutoTokenizer.from_pretrained(name)(SENTENCES[1], return_tensors="pt")
    settings = {"max_new_tokens": 8, "min_new_tokens": 8, "do_sample": False, "return_dict_in_generate": True}
    expected = model.generate(**inputs, **settings, output_logits=True)
    model.forward = compiled(model.forward)
    if model.config.is_encoder_decoder:
        model.get_encoder().forward = compiled(model.get_encoder().forward)
    actual = model.generate(**inputs, **settings, output_logits=True)
    assert actual["sequences"].tolist() == expected["sequences"].tolist()
    compare(dict(enumerate(actual["logits"])), dict(enumerate(expected["logits"])))


MODELS = {
    "minilm": minilm,
    "resnet50": partial(images, "AutoModelForImageClassification", "microsoft/resnet-50"),
    "vit": partial(images, "AutoModelForImageClassification", "google/vit-base-patch16-224"),
    "detr": partial(images, "AutoModelForObjectDetection", "facebook/detr-resnet-50"),
    "wav2vec2": lambda: forward(
        "AutoModelForCTC", "facebook/wav2vec2-base-960h", {"input_values": torch.randn(1, 16000)}
    ),
    "whisper": lambda: generate(
        "AutoModelForSpeechSeq2Seq", "openai/whisper-tiny", {"input_features": torch.randn(1, 80, 3000)}
    ),
    "flan-t5": partial(generate, "AutoModelForSeq2SeqLM", "google/flan-t5-small"),
    "distilgpt2": partial(generate, "AutoModelForCausalLM", "distilbert/distilgpt2"),
    "smollm2": partial(generate, "AutoModelForCausalLM", "HuggingFaceTB/SmolLM2-135M-Instruct"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(MODELS), metavar="NAME", help=", ".join(MODELS))
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    # Past its limit of recompilations, PyTorch would run the model itself and say next to nothing.
    torch._dynamo.config.fail_on_recompile_limit_hit = True
    graphs, failed = torch._dynamo.utils.counters["stats"], []
    for name in parser.parse_args().names:
        torch.compiler.reset()
        torch.manual_seed(0)
        graphs.clear()
        start = time.perf_counter()
        try:
            with torch.no_grad():
                MODELS[name]()
            assert graphs["unique_graphs"], "nothing was compiled"
            verdict = f"matches, in {graphs['unique_graphs']} graphs"
        except Exception as error:
            failed.append(name)
            verdict = f"FAILED: {error}"
        print(f"{name}: {verdict} ({time.perf_counter() - start:.0f} s)", flush=True)
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
