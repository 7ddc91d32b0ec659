// input: 4x4xf32=1,2,3,4,10,20,30,40,0,0,0,1,-1,1,-1,1
// expect: 4xf32=10,100,1,0
func.func @main(%x: tensor<4x4xf32>) -> tensor<4xf32> {
  %zero = arith.constant dense<0.0> : tensor<4xf32>
  %sums = linalg.reduce { arith.addf } ins(%x : tensor<4x4xf32>) outs(%zero : tensor<4xf32>) dimensions = [1]
  return %sums : tensor<4xf32>
}
