// Recursion and branches.
//
//   tfrt run examples/fib.mlir --input 25

func.func @fib(%n: i32) -> i32 {
  %two = tfrt.constant.i32 2
  %recurse = tfrt.lessequal.i32 %two, %n
  %result = tfrt.if %recurse, %n, %two : (i32, i32) -> (i32) {
    %one = tfrt.constant.i32 1
    %previous = tfrt.minus.i32 %n, %one
    %earlier = tfrt.minus.i32 %n, %two
    %a = tfrt.call @fib(%previous) : (i32) -> i32
    %b = tfrt.call @fib(%earlier) : (i32) -> i32
    %sum = tfrt.add.i32 %a, %b
    tfrt.return %sum : i32
  } else {
    tfrt.return %n : i32
  }
  tfrt.return %result : i32
}
