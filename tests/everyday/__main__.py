"""Random programs through ONNX and torch.compile, judged by ONNX Runtime and eager mode."""

import argparse
import faulthandler
import gc
import os
import sys
import tempfile
import time
import warnings

# The judges get one thread, so that none spins, and units are compiled in this process.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

from everyday.doors import DOORS
from everyday.generate import generate
from everyday.judge import Verdict, check


def main():
    parser = argparse.ArgumentParser(prog="python -m everyday", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--door", choices=list(DOORS), help="by default, seeds take turns in pairs")
    parser.add_argument("--batch", type=int, default=10, help="how many programs are compiled together")
    parser.add_argument("--threads", type=int, default=2, help="of the compiled code")
    parser.add_argument("--disputes", action="store_true", help="also show where the judge is outside")
    arguments = parser.parse_args()
    faulthandler.enable()
    warnings.simplefilter("ignore")

    whole, end = Verdict(), arguments.first + arguments.count
    for start in range(arguments.first, end, 4 * arguments.batch):
        seeds = range(start, min(start + 4 * arguments.batch, end))
        for way in sorted({seed % 4 for seed in seeds}):
            door, is_dynamic = arguments.door or list(DOORS)[way // 2], way % 2 == 1
            programs = [generate(seed, is_dynamic) for seed in seeds if seed % 4 == way]
            verdict = check(programs, door, threads=arguments.threads)
            for label, found in (("WRONG", verdict.faults), ("DISPUTED", verdict.disputes)):
                for seed, text in found.items() if label == "WRONG" or arguments.disputes else ():
                    print(f"{label} seed {seed}, {door}, {'dynamic' if is_dynamic else 'static'}: {text}")
            whole.include(verdict)
        if start == arguments.first:  # The frameworks are loaded, and no collection need look at them again.
            gc.freeze()
        ran = seeds.stop - arguments.first
        print(
            f"{ran} programs, {len(whole.faults)} wrong, {len(whole.disputes)} disputed, "
            f"{time.process_time() / ran:.3f} s of CPU each",
            flush=True,
        )
    shares = (f"{count / whole.elements.total():.0%} {kind}" for kind, count in whole.elements.items())
    print(f"{whole.elements.total():,} elements: {', '.join(shares)}")
    sys.exit(bool(whole.faults))


with tempfile.TemporaryDirectory() as cache:
    os.environ["TILEWRIGHT_CACHE_DIR"] = cache
    main()
