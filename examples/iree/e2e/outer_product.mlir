func.func @main(%a: tensor<2xf32>, %b: tensor<3xf32>) -> tensor<2x3xf32> {
  %empty = tensor.empty() : tensor<2x3xf32>
  %rows = linalg.broadcast ins(%a : tensor<2xf32>) outs(%empty : tensor<2x3xf32>) dimensions = [1]
  %columns = linalg.broadcast ins(%b : tensor<3xf32>) outs(%empty : tensor<2x3xf32>) dimensions = [0]
  %product = arith.mulf %rows, %columns : tensor<2x3xf32>
  return %product : tensor<2x3xf32>
}
