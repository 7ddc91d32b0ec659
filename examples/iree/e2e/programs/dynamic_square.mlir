// The length is known only at run time.
// input: 7xf32=1,2,3,4,5,6,-7
// expect: 7xf32=1,4,9,16,25,36,49
func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
  %y = arith.mulf %x, %x : tensor<?xf32>
  return %y : tensor<?xf32>
}
