"""Control-flow graphs of any shape become `scf` ops."""

import random

import numpy as np
import pytest
from lowering import assert_close, both, floats, lowered, names


def random_graph(seed: int) -> str:
    """Each block changes a number and jumps by its bits. Jumps go anywhere, until the fuel runs out."""
    rng = random.Random(seed)
    count = rng.randint(2, 7)
    targets = [[rng.randint(1, count) for _ in range(rng.choice([1, 2, 2, 3]))] for _ in range(count)]

    def reaches(goal: int, avoided: int) -> bool:
        seen, pending = {0}, [0]
        while pending:
            block = pending.pop()
            for target in targets[block] if block not in (avoided, count) else []:
                pending += [] if target in seen else [target]
                seen.add(target)
        return goal in seen

    lines = ["func.func @main(%x0: i32, %fuel0: i32) -> i32 {"]
    lines += [f"%c{n} = arith.constant {n} : i32" for n in range(12)]
    for block, jumps in enumerate(targets):
        dominators = [other for other in range(count) if other != block and not reaches(block, other)]
        borrowed = f"%y{rng.choice(dominators)}" if dominators and reaches(block, -1) else "%c1"
        passed = f"(%y{block}, %left{block} : i32, i32)"
        lines += [f"^b{block}(%x{block}: i32, %fuel{block}: i32):"] if block else []
        lines += [
            f"%m{block} = arith.muli %x{block}, %c{rng.choice([3, 5, 7, 11])} : i32",
            f"%y{block} = arith.addi %m{block}, {borrowed} : i32",
            f"%left{block} = arith.subi %fuel{block}, %c1 : i32",
            f"%h{block} = arith.shrui %y{block}, %c{rng.randint(1, 4)} : i32",
            f"%k{block} = arith.remui %h{block}, %c{len(jumps)} : i32",
        ]
        if min(jumps) <= block:
            lines += [f"%out{block} = arith.cmpi sle, %left{block}, %c0 : i32"]
            lines += [f"cf.cond_br %out{block}, ^b{count}{passed}, ^on{block}", f"^on{block}:"]
        edges = [f"^b{target}(%{rng.choice('ym')}{block}, %left{block} : i32, i32)" for target in jumps]
        if len(edges) == 2:
            lines += [
                f"%t{block} = arith.trunci %k{block} : i32 to i1",
                f"cf.cond_br %t{block}, {', '.join(edges)}",
            ]
        elif len(edges) == 3:
            lines += [f"cf.switch %k{block} : i32, [default: {edges[0]}, 1: {edges[1]}, 2: {edges[2]}]"]
        else:
            lines += [f"cf.br {edges[0]}"]
    return "\n".join([*lines, f"^b{count}(%r: i32, %unused: i32):", "return %r : i32", "}"])


@pytest.mark.parametrize("seed", range(25))
def test_random_graphs_compute_what_they_did(seed):
    main = both(random_graph(seed))
    assert None not in [main(start, 12) for start in (1, 6, 1234)]


def test_a_while_loop_needs_no_flags():
    source = """
    func.func @main(%t: tensor<?xf32>, %n: index) -> tensor<?xf32> {
      %zero = arith.constant 0 : index
      %one = arith.constant 1 : index
      cf.br ^test(%zero, %t : index, tensor<?xf32>)
    ^test(%i: index, %x: tensor<?xf32>):
      %more = arith.cmpi slt, %i, %n : index
      cf.cond_br %more, ^body, ^done
    ^body:
      %next = arith.addi %i, %one : index
      %y = arith.addf %x, %t : tensor<?xf32>
      cf.br ^test(%next, %y : index, tensor<?xf32>)
    ^done:
      return %x : tensor<?xf32>
    }"""
    assert_close(both(source)(floats(5), 3), floats(5) * 4)
    assert "scf.if" not in names(lowered(source))


def test_an_early_return_from_a_loop_over_memrefs():
    main = both("""
    func.func @main(%a: memref<?xi32>, %b: memref<?xi32>, %key: i32) -> index {
      %zero = arith.constant 0 : index
      %one = arith.constant 1 : index
      %n = memref.dim %a, %zero : memref<?xi32>
      cf.br ^test(%zero, %a, %b : index, memref<?xi32>, memref<?xi32>)
    ^test(%i: index, %this: memref<?xi32>, %other: memref<?xi32>):
      %more = arith.cmpi slt, %i, %n : index
      cf.cond_br %more, ^look, ^missing
    ^look:
      %x = memref.load %this[%i] : memref<?xi32>
      %found = arith.cmpi eq, %x, %key : i32
      %next = arith.addi %i, %one : index
      cf.cond_br %found, ^hit, ^test(%next, %other, %this : index, memref<?xi32>, memref<?xi32>)
    ^hit:
      return %i : index
    ^missing:
      %none = arith.constant -1 : index
      return %none : index
    }""")
    assert [main(np.int32([1, 2, 3]), np.int32([4, 5, 6]), key) for key in (1, 2, 3, 5)] == [0, -1, 2, 1]
