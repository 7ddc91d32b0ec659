// input: 4x4xf32=1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16
// input: 4x4xf32=1,0,1,0,1,1,0,0,1,0,0,2,1,-1,0,0
// expect: 4x4xf32=10,-2,1,6,26,-2,5,14,42,-2,9,22,58,-2,13,30
func.func @main(%a: tensor<4x4xf32>, %b: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %zero = arith.constant dense<0.0> : tensor<4x4xf32>
  %c = linalg.matmul ins(%a, %b : tensor<4x4xf32>, tensor<4x4xf32>) outs(%zero : tensor<4x4xf32>) -> tensor<4x4xf32>
  return %c : tensor<4x4xf32>
}
