// Signed division rounds towards zero.
// input: 4xi32=7,-7,9,100
// input: 4xi32=2,2,-4,7
// expect: 4xi32=3,-3,-2,14
func.func @main(%a: tensor<4xi32>, %b: tensor<4xi32>) -> tensor<4xi32> {
  %quotient = arith.divsi %a, %b : tensor<4xi32>
  return %quotient : tensor<4xi32>
}
