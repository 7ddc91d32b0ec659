func.func @main(%x: tensor<5xf32>) -> tensor<5xf32> {
  %zero = arith.constant dense<0.0> : tensor<5xf32>
  %positive = arith.cmpf ogt, %x, %zero : tensor<5xf32>
  %y = arith.select %positive, %x, %zero : tensor<5xi1>, tensor<5xf32>
  return %y : tensor<5xf32>
}
