// input: 5xf32=-2,-0.5,0,0.5,7
// expect: 5xf32=0,0,0,0.5,7
func.func @main(%x: tensor<5xf32>) -> tensor<5xf32> {
  %zero = arith.constant dense<0.0> : tensor<5xf32>
  %positive = arith.cmpf ogt, %x, %zero : tensor<5xf32>
  %y = arith.select %positive, %x, %zero : tensor<5xi1>, tensor<5xf32>
  return %y : tensor<5xf32>
}
