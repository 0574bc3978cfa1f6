"""Compiled graphs share PyTorch's threads."""

import subprocess
import sys

SETUP = """
import os, signal, threading
import numpy as np, torch, tilewright
torch.set_num_threads(3)
x = torch.randint(-3, 4, (300, 300)).float()
expected = x @ x.T
product = torch.compile(lambda x: x @ x.T, backend="tilewright", options={"threads": 3})
assert torch.equal(product(x), expected)
"""


def run(script):
    subprocess.run([sys.executable, "-c", SETUP + script], check=True, timeout=200)


def test_they_need_no_workers_and_mix_with_modules_and_forks():
    run(
        """
def threads():
    return len(os.listdir("/proc/self/task"))

class Product(torch.nn.Module):
    def forward(self, x):
        return x @ x.T

module = tilewright.compile(torch.export.export(Product(), (x,)), threads=3)
before = threads()
module.main(x.numpy())
assert threads() == before + 2, "the graph had started the pool's workers"

right = []

def call(number):
    for turn in range(150):
        result = product(x) if (turn // 10 + number) % 2 else torch.from_numpy(module.main(x.numpy()))
        right.append(torch.equal(result, expected))

callers = [threading.Thread(target=call, args=(number,)) for number in range(3)]
for each in callers:
    each.start()
for each in callers:
    each.join()
assert right == [True] * 450

if not (child := os.fork()):
    signal.alarm(60)
    os._exit(not np.array_equal(product(x).numpy(), expected.numpy()))
assert os.waitpid(child, 0)[1] == 0
"""
    )
