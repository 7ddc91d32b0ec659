// input: 4xf32=1,2,3,4
// input: 4xf32=10,20,30,-4
// expect: 4xf32=11,22,33,0
func.func @main(%a: tensor<4xf32>, %b: tensor<4xf32>) -> tensor<4xf32> {
  %sum = arith.addf %a, %b : tensor<4xf32>
  return %sum : tensor<4xf32>
}
