// The Gray code of each number.
func.func @main(%x: tensor<6xi32>) -> tensor<6xi32> {
  %one = arith.constant dense<1> : tensor<6xi32>
  %half = arith.shrui %x, %one : tensor<6xi32>
  %gray = arith.xori %x, %half : tensor<6xi32>
  return %gray : tensor<6xi32>
}
