// input: 3xf32=0,1,-2
// expect: 3xf32=1,2.718282,0.135335
func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  %y = math.exp %x : tensor<3xf32>
  return %y : tensor<3xf32>
}
