"""Attention at many lengths: causal, unmasked, and one query for each head against a cache."""

from harness.cases import Case

from suites.sweep import tensor, text_case

DEPTH = 64


def attention(
    name: str,
    heads: int,
    queries: int,
    keys: int,
    depth: int = DEPTH,
    shared: int = 1,
    horizon: int | None = None,
) -> Case:
    """`shared` query heads use each head of keys. Query i sees the keys up to i + `horizon`, if any."""
    shapes = [heads, shared, queries, depth], [heads, keys, depth], [heads, keys, depth]
    query, key, mask = tensor(shapes[0]), tensor(shapes[1]), tensor([queries, keys], "i1")
    maps = ["h, g, m, d", "h, n, d", "h, n, e", "", *["m, n"] * (horizon is not None), "h, g, m, e"]
    masking = f"""
  %stated = arith.constant {horizon} : index
  %horizon = util.optimization_barrier %stated : index
  %blank = tensor.empty() : {mask}
  %mask = linalg.generic {{indexing_maps = [affine_map<(m, n) -> (m, n)>],
      iterator_types = ["parallel", "parallel"]}} outs(%blank : {mask}) {{
  ^bb0(%unused: i1):
    %m = linalg.index 0 : index
    %n = linalg.index 1 : index
    %last = arith.addi %m, %horizon : index
    %seen = arith.cmpi sle, %n, %last : index
    linalg.yield %seen : i1
  }} -> {mask}"""
    operands = f"%q, %k, %v, %scale{', %mask' * (horizon is not None)}"
    types = f"{query}, {key}, {key}, f32{f', {mask}' * (horizon is not None)}"
    text = f"""func.func @main(%q: {query}, %k: {key}, %v: {key}) -> {query} {{
  {masking.lstrip() * (horizon is not None)}
  %scale = arith.constant {depth**-0.5} : f32
  %empty = tensor.empty() : {query}
  %result = iree_linalg_ext.attention
      {{indexing_maps = [{", ".join(f"affine_map<(h, g, m, d, n, e) -> ({each})>" for each in maps)}]}}
      ins({operands} : {types}) outs(%empty : {query}) {{
  ^bb0(%score: f32):
    iree_linalg_ext.yield %score : f32
  }} -> {query}
  return %result : {query}
}}
"""
    return text_case(name, "attention", text, shapes, horizon=horizon)


def cases() -> list[Case]:
    lengths = (512, 1024, 2048, 4096, 6000, 8192)
    return [
        *(attention(f"causal_8x{length}x64", 8, length, length, horizon=0) for length in lengths),
        attention("causal_1x4096x128", 1, 4096, 4096, 128, horizon=0),
        attention("causal_grouped_2x4x1024x128", 2, 1024, 1024, 128, shared=4, horizon=0),
        attention("unmasked_12x9x32", 12, 9, 9, 32),
        attention("unmasked_12x128x32", 12, 128, 128, 32),
        attention("unmasked_6x257x64", 6, 257, 257),
        attention("unmasked_8x2048x64", 8, 2048, 2048),
        *(
            attention(f"step_3x3x64_{used}_of_{capacity}", 3, 1, capacity, shared=3, horizon=used - 1)
            for used, capacity in ((300, 2048), (300, 32768), (2048, 2048))
        ),
        attention("step_12x64_1000_of_4096", 12, 1, 4096, horizon=999),
    ]
