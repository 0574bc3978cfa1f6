"""Runs applications of ONNX Runtime through their own interfaces, as they are and with Tilewright's session.

    pip install magika rapidocr-onnxruntime faster-whisper piper-tts
    python benchmarks/applications.py [--check] [NAME...]

It fails if the answers differ. Unless `--check` is given, it then times the sides in turns, in new processes
and with a warm cache: from the first import to the first answer, and each answer after that.
"""

import argparse
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SIDES = ("onnxruntime", "tilewright")
ROOT = Path(__file__).parents[1]
VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
LINES = [
    "The quick brown fox jumps over the lazy dog.",
    "Pack my box with five dozen jugs.",
    "It is 42 degrees.",
]
SECONDS = 0.5
"""For how long a process repeats its work."""


def magika(folder):
    from magika import Magika

    model = Magika()
    paths = [ROOT / "README.md", ROOT / "pyproject.toml", *sorted(ROOT.glob("benchmarks/*.py"))[:8]]
    return lambda: [(str(each.output.label), each.score) for each in model.identify_paths(paths)]


def rapidocr(folder):
    import cv2
    import numpy as np
    from rapidocr_onnxruntime import RapidOCR

    model, page = RapidOCR(), np.full((300, 900, 3), 255, np.uint8)
    for number, line in enumerate(LINES):
        cv2.putText(page, line, (20, 70 + 80 * number), cv2.FONT_HERSHEY_SIMPLEX, 1.1, (0, 0, 0), 2)
    return lambda: [(text, box, score) for box, text, score in model(page)[0]]


def piper(folder):
    from piper import PiperVoice, SynthesisConfig

    voice = PiperVoice.load((folder / "voice").read_text())
    # The two sides draw different random numbers.
    plain = SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0)
    return lambda: [chunk.audio_float_array for chunk in voice.synthesize(" ".join(LINES), plain)]


def whisper_vad(folder):
    import numpy as np
    from faster_whisper import vad

    audio = np.load(folder / "speech.npy")
    return lambda: [(each["start"], each["end"]) for each in vad.get_speech_timestamps(audio)]


APPLICATIONS = {each.__name__: each for each in (magika, rapidocr, piper, whisper_vad)}


def prepare_speech(folder):
    """Fetches Piper's voice, and has it say the lines with pauses, for the voice detector."""
    import numpy as np
    from huggingface_hub import hf_hub_download

    hf_hub_download(VOICE[0], f"{VOICE[1]}.json")
    (folder / "voice").write_text(hf_hub_download(*VOICE))
    audio = np.concatenate([np.pad(line, 33000) for line in piper(folder)()] * 2)
    at_16_khz = np.interp(np.arange(0, len(audio), 22050 / 16000), np.arange(len(audio)), audio)
    np.save(folder / "speech.npy", at_16_khz.astype(np.float32))


def work(name, side, folder, seconds):
    start = time.perf_counter()
    import onnxruntime

    if side == "tilewright":
        import tilewright

        onnxruntime.InferenceSession = tilewright.InferenceSession
    run = APPLICATIONS[name](folder)
    answer, first, times = run(), time.perf_counter() - start, []
    while sum(times) < seconds:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    (folder / "result").write_bytes(pickle.dumps((answer, first, statistics.median(times or [0]))))


def measure(name, side, folder, seconds=0.0):
    subprocess.run([sys.executable, __file__, "--work", name, side, folder, str(seconds)], check=True)
    return pickle.loads((folder / "result").read_bytes())


def difference(ours, theirs):
    """The largest between two numbers. Anything else must be equal."""
    import numpy as np

    if isinstance(theirs, list | tuple):
        return max(difference(*pair) for pair in zip(ours, theirs, strict=True))
    if isinstance(theirs, str) or np.shape(ours) != np.shape(theirs):
        return 0.0 if np.array_equal(ours, theirs) else np.inf
    return float(np.nan_to_num(np.abs(ours - theirs), nan=np.inf).max())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(APPLICATIONS), help=", ".join(APPLICATIONS))
    parser.add_argument("--check", action="store_true", help="only compare the answers")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if {"piper", "whisper_vad"} & set(arguments.names):
            prepare_speech(folder)
        for name in arguments.names:
            (theirs, *_), (ours, first, _) = (measure(name, side, folder) for side in SIDES)
            if not (largest := difference(ours, theirs)) < 2e-3:
                sys.exit(f"{name}: the answers differ by {largest}\n{ours}\n{theirs}")
            print(f"{name}: {len(ours)} answers agree to {largest:.1e}, ours after {first:.1f} s")
            if arguments.check:
                continue
            rounds = [
                [measure(name, side, folder, SECONDS) for side in SIDES] for _ in range(arguments.rounds)
            ]
            for column, label in ((1, "first answer"), (2, "later answers")):
                peer, own = (1e3 * statistics.median(each[column] for each in side) for side in zip(*rounds))
                print(f"  {label:14} ONNX Runtime {peer:7.1f} ms, ours {own:7.1f} ms: {peer / own:.2f}x")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--work"]:
        work(sys.argv[2], sys.argv[3], Path(sys.argv[4]), float(sys.argv[5]))
    else:
        main()
