func.func @main(%x: tensor<4xi32>) -> tensor<4xf32> {
  %y = arith.sitofp %x : tensor<4xi32> to tensor<4xf32>
  return %y : tensor<4xf32>
}
