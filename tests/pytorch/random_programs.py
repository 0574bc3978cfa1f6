"""Random PyTorch programs through torch.compile with fallback off, or through torch.export, against eager mode.

    python tests/pytorch/random_programs.py [--count N] [--seed FIRST]

The values are small and halves at most, so nearly every op is exact and the results must be equal. What an
inexact op gives is compared loosely, and used no further.
"""

import argparse
import random
import re
import sys
import warnings

import torch
from torch.testing import assert_close

import tilewright
from tilewright.importers.pytorch.arrays import dtype_of, to_array

DTYPES = [torch.float32] * 4 + [
    torch.float64,
    torch.bfloat16,
    torch.int64,
    torch.int32,
    torch.uint8,
    torch.int8,
    torch.bool,
]
SIZES = [1, 2, 3, 3, 4, 5, 17]

# x, y: tensors. d, e: axes. n: a small integer. s: any number. t: a dtype. i: indices along d. m: a mask.
EXACT = """
    x + y; x - y; x * y; x + s; s - x; x * s; x.add(y, alpha=n); x // y; x % y; x // s; x % s; x.fmod(y); x.fmod(s)
    x.div(y, rounding_mode='trunc'); -x; x.abs(); x.sign(); x.floor(); x.round(); x.relu(); x ** 2; x.to(t)
    x < y; x >= s; x == y; x != s; x & y; x | n; x ^ y; ~x; x << 2; x >> 1; x.logical_or(y); x.isnan()
    x.maximum(y); x.fmin(y); x.clamp(s, 4); x.clamp(max=y); x.where(m, y); x.where(m, s); x.masked_fill(m, s)
    x.sum(); x.sum(d); x.sum((d, e), keepdim=True); x.prod(d); x.amax(d); x.min(); x.argmax(); x.argmin(d)
    x.max(d)[1]; x.any(d); x.all(); x.cumsum(d); x.cummax(d)[1]; x.count_nonzero(d); x.median(d)[0]; x.nansum(d)
    x.sort(dim=d, stable=True)[1]; x.sort(d, True)[0]; x.topk(1, d)[0]; x @ y; x @ x.mT; x.flatten() @ x.flatten()
    x.transpose(d, e); x.flatten(); x.flatten(d); x.unsqueeze(d); x.squeeze(); x.reshape(-1, 1); x.expand(2, *x.shape)
    x[n:]; x[..., :n]; x[..., n::2]; x[n]; x[..., n]; x.diagonal(n, d, e); x.unfold(d, 2, 1); x.chunk(2, d)[-1]
    x.flip(d); x.roll(n * 3, d); x.roll(n); x.tril(n); x.triu(n); x.repeat_interleave(2, d); x.tile(2)
    torch.cat([x, y], d); torch.stack([x, x], d); F.pad(x, (n, 2), value=1); F.pad(x, (1, 1), 'reflect')
    x.movedim(d, 0)[i]; x.movedim(d, -1)[..., i, None]; x.index_select(d, i.abs() // 2); x[m]; x.nonzero()
    x.gather(d, x.argsort(dim=d, stable=True)); x.scatter(d, x.argmax(d, True), s); x.index_fill(d, i, n)
    x.scatter_reduce(d, m.long() * 0, x, 'amax', include_self=False); x.scatter_add(d, m.long(), x)
    x.movedim(d, 0).index_put((i,), x.new_ones(()), True); torch.arange(x.size(d)); torch.full_like(x, s); x * x.size(d)
    F.max_pool1d(x, 2, 1, 1); F.max_pool2d(x, 2, ceil_mode=True, return_indices=True)[1]
"""
INEXACT = """
    x / y; x / s; x.exp(); x.tanh(); x.sigmoid(); x.sqrt(); x.log(); x.sin(); x.softmax(d); x.log_softmax(d)
    x.mean(d); x.var(d); x.logsumexp(d); x.norm(dim=d); F.avg_pool1d(x, 3, 2, 1); F.layer_norm(x, x.shape[-1:])
"""
WRITES = """
    x.add_(y); x.mul_(n); x.clamp_(min=s); x.zero_(); x.masked_fill_(m, s); x.copy_(y.clone()); x[n:].neg_()
    x[..., n].fill_(s); x[m] = s; x[m] += 1; x.movedim(d, 0)[i] = s; x.transpose(d, e)[:1] += 1; x.diagonal().zero_()
"""
FORMS = [
    (kind, form.strip())
    for kind, forms in (("exact", EXACT), ("inexact", INEXACT), ("write", WRITES * 2))
    for form in forms.replace("\n", ";").split(";")
    if form.strip()
]


def random_tensor(rng, shape):
    dtype = rng.choice(DTYPES)
    numbers = [*range(-4, 7), *((0.5, -1.5) if dtype.is_floating_point else (100, -100))]
    if dtype.is_floating_point and rng.random() < 0.3:
        numbers += [float("nan"), float("inf"), -float("inf")]
    x = torch.tensor(rng.choices(numbers, k=torch.Size(shape).numel())).view(shape).to(dtype)
    return x.mT.contiguous().mT if x.ndim > 1 and rng.random() < 0.3 else x


def statement(rng, form, tensors):
    """The form with each of its letters filled in."""
    x, y = rng.choice(list(tensors)), rng.choice(list(tensors))
    rank = max(tensors[x].ndim, 1)
    d, e = (rng.randrange(-rank, rank) for _ in range(2))
    size = max(tensors[x].size(d), 1) if tensors[x].ndim else 1
    letters = {
        **{"x": x, "y": y, "d": d, "e": e, "n": rng.randint(-2, 3), "t": rng.choice(DTYPES)},
        "s": f"({rng.choice([-3, 0, 2, 200, 2.5, -0.5, True])})",
        "i": f"torch.tensor({[rng.randrange(-size, size) for _ in range(rng.randint(1, 4))]})",
        "m": f"({x} > {rng.randint(0, 2)})",
    }
    return re.sub(r"(?<![\w.])[a-z](?!\w)", lambda letter: str(letters[letter[0]]), form)


def run(lines, inputs):
    names = {"torch": torch, "F": torch.nn.functional} | {name: x.clone() for name, x in inputs.items()}
    exec("\n".join(lines), names)
    return {name: x for name, x in names.items() if torch.is_tensor(x)}


def is_tame(line, tensors):
    """Small enough to be exact, and with no float turned into an integer that cannot hold it."""
    for x in tensors.values():
        if x.numel() > 4000 or (x.is_floating_point() and (x.nan_to_num(0, 0, 0).abs() > 250).any()):
            return False
    may_cast = any(word in line for word in (".to(", ".copy_("))
    return not may_cast or all(x.isfinite().all() for x in tensors.values())


def generate(seed):
    """The inputs, the lines, and the names of the inexact results."""
    rng = random.Random(seed)
    shape = [0 if rng.random() < 0.04 else rng.choice(SIZES) for _ in range(rng.choice([0, 1, 2, 2, 3, 3]))]
    inputs = {f"a{n}": random_tensor(rng, shape[rng.choice([0, 0, 1]) if n else 0 :]) for n in range(3)}
    lines, inexact, tensors = [], set(), inputs
    while len(lines) < 10:
        kind, form = rng.choice(FORMS)
        name, usable = f"v{len(lines)}", {key: x for key, x in tensors.items() if key not in inexact}
        line = ("" if kind == "write" else f"{name} = ") + statement(rng, form, usable)
        try:
            after = run([*lines, line], inputs)
        except (RuntimeError, IndexError, TypeError, ValueError):
            continue
        if kind == "inexact" or is_tame(line, {key: x for key, x in after.items() if key not in inexact}):
            lines.append(line)
            tensors, inexact = after, inexact | ({name} if kind == "inexact" else set())
    return inputs, lines, inexact, list(tensors)


def from_numpy(array, like):
    return torch.from_numpy(array.astype("f") if like.dtype == torch.bfloat16 else array).to(like.dtype)


def check(seed):
    """Whether PyTorch could trace the program faithfully. If so, our results must match."""
    inputs, lines, inexact, names = generate(seed)
    text = "\n    ".join([f"def forward(self, {', '.join(inputs)}):", *lines, f"return {', '.join(names)}"])
    scope = {"torch": torch, "F": torch.nn.functional}
    exec(text, scope)
    model = type("Model", (torch.nn.Module,), {"forward": scope["forward"]})()
    way = ["static", "dynamic", "static", "export"][seed % 4]

    def compare(results):
        for name, ours, theirs in zip(names, results, model(*map(torch.clone, inputs.values())), strict=True):
            loose = (3e-2 if theirs.dtype == torch.bfloat16 else 1e-4) if name in inexact else 0
            assert_close(
                ours,
                theirs,
                rtol=loose,
                atol=loose,
                equal_nan=True,
                msg=lambda text, name=name: f"{name}: {text}",
            )

    def through(**settings):
        torch.compiler.reset()
        function = torch.compile(model, fullgraph=True, dynamic=way == "dynamic", **settings)
        return function(*map(torch.clone, inputs.values()))

    def exported(program):
        arrays = [to_array(x, dtype_of(x.dtype)).copy() for x in inputs.values()]
        expected = model(*map(torch.clone, inputs.values()))
        return map(from_numpy, tilewright.compile(program, cache=False).main(*arrays), expected)

    def export():
        return torch.export.export(model, tuple(map(torch.clone, inputs.values())))

    try:
        compare(
            exported(export())
            if way == "export"
            else through(backend="tilewright", options={"fallback": False})
        )
    except Exception as error:
        try:
            compare(through(backend="aot_eager"))
            if way == "export":
                compare(export().run_decompositions({}).module()(*map(torch.clone, inputs.values())))
        except Exception:
            return False
        given = {name: f"{x.dtype}{list(x.shape)}" for name, x in inputs.items()}
        raise AssertionError(f"seed {seed}, {way}, on {given}:\n{text}\n{str(error)[:1500]}") from error
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    right = failed = 0
    for seed in range(arguments.seed, arguments.seed + arguments.count):
        try:
            right += check(seed)
        except AssertionError as error:
            failed += 1
            print(error, end="\n\n", flush=True)
    print(f"{right} right, {failed} wrong, {arguments.count - right - failed} that PyTorch cannot trace")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
