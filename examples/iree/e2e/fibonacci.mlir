// Ten steps of a loop that carries two tensors, from the Fibonacci and the Lucas numbers' starts.
func.func @main(%first: tensor<2xi32>, %second: tensor<2xi32>) -> (tensor<2xi32>, tensor<2xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c10 = arith.constant 10 : index
  %last:2 = scf.for %i = %c0 to %c10 step %c1 iter_args(%a = %first, %b = %second) -> (tensor<2xi32>, tensor<2xi32>) {
    %next = arith.addi %a, %b : tensor<2xi32>
    scf.yield %b, %next : tensor<2xi32>, tensor<2xi32>
  }
  return %last#0, %last#1 : tensor<2xi32>, tensor<2xi32>
}
