// Signed division rounds towards zero.
func.func @main(%a: tensor<4xi32>, %b: tensor<4xi32>) -> tensor<4xi32> {
  %quotient = arith.divsi %a, %b : tensor<4xi32>
  return %quotient : tensor<4xi32>
}
