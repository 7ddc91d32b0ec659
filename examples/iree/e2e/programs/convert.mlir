// input: 4xi32=1,-1,0,100000
// expect: 4xf32=1,-1,0,100000
func.func @main(%x: tensor<4xi32>) -> tensor<4xf32> {
  %y = arith.sitofp %x : tensor<4xi32> to tensor<4xf32>
  return %y : tensor<4xf32>
}
