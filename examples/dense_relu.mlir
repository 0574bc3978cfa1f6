// A dense layer: relu(x * weights + bias). It compiles to one dispatch.
#each = affine_map<(row, column) -> (row, column)>
#by_column = affine_map<(row, column) -> (column)>

func.func @main(%x: tensor<256x512xf32>, %weights: tensor<512x384xf32>, %bias: tensor<384xf32>)
    -> tensor<256x384xf32> {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : tensor<256x384xf32>
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : tensor<256x384xf32>) -> tensor<256x384xf32>
  %product = linalg.matmul ins(%x, %weights : tensor<256x512xf32>, tensor<512x384xf32>)
      outs(%zeros : tensor<256x384xf32>) -> tensor<256x384xf32>
  %result = linalg.generic {indexing_maps = [#each, #by_column, #each], iterator_types = ["parallel", "parallel"]}
      ins(%product, %bias : tensor<256x384xf32>, tensor<384xf32>) outs(%empty : tensor<256x384xf32>) {
  ^bb0(%p: f32, %b: f32, %unused: f32):
    %sum = arith.addf %p, %b : f32
    %relu = arith.maximumf %sum, %zero : f32
    linalg.yield %relu : f32
  } -> tensor<256x384xf32>
  return %result : tensor<256x384xf32>
}
