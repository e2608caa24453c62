// Two slow steps that overlap, and a chain that puts the printing in order.
//
//   tfrt_translate -mlir-to-bef examples/async.mlir | bef_executor

func.func @main() -> (i32, !tfrt.chain) {
  %three = tfrt.constant.i32 3
  %four = tfrt.constant.i32 4

  // Each region runs as a task. Its result is a future, so the function goes on at once.
  %nine = tfrt_test.do.async %three : (i32) -> (i32) {
    %square = tfrt.mul.i32 %three, %three
    tfrt.return %square : i32
  }
  %sixteen = tfrt_test.do.async %four : (i32) -> (i32) {
    %square = tfrt.mul.i32 %four, %four
    tfrt.return %square : i32
  }

  // This kernel starts when both futures have values.
  %sum = tfrt.add.i32 %nine, %sixteen

  // Nothing but data orders kernels, so each print takes the chain that the one before it returned.
  %start = tfrt.new.chain
  %first = tfrt.print.i32 %nine, %start
  %second = tfrt.print.i32 %sixteen, %first
  tfrt.return %sum, %second : i32, !tfrt.chain
}
