// One head of self-attention with a residual connection.
!tokens = tensor<512x256xf32>
!weights = tensor<256x256xf32>
!scores = tensor<512x512xf32>

func.func @main(%x: !tokens, %wq: !weights, %wk: !weights, %wv: !weights) -> !tokens {
  %zero = arith.constant 0.0 : f32
  %e = tensor.empty() : !tokens
  %z = linalg.fill ins(%zero : f32) outs(%e : !tokens) -> !tokens
  %q = linalg.matmul ins(%x, %wq : !tokens, !weights) outs(%z : !tokens) -> !tokens
  %k = linalg.matmul ins(%x, %wk : !tokens, !weights) outs(%z : !tokens) -> !tokens
  %v = linalg.matmul ins(%x, %wv : !tokens, !weights) outs(%z : !tokens) -> !tokens
  %es = tensor.empty() : !scores
  %zs = linalg.fill ins(%zero : f32) outs(%es : !scores) -> !scores
  %s = linalg.matmul_transpose_b ins(%q, %k : !tokens, !tokens) outs(%zs : !scores) -> !scores
  %p = linalg.softmax dimension(1) ins(%s : !scores) outs(%es : !scores) -> !scores
  %y = linalg.matmul ins(%p, %v : !scores, !tokens) outs(%x : !tokens) -> !tokens
  return %y : !tokens
}
