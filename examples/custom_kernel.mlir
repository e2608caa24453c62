// Uses the kernel that kernels.py defines.
//
//   tfrt_translate -mlir-to-bef examples/custom_kernel.mlir | bef_executor --shared_libs=examples/kernels.py

func.func @main() -> f32 {
  %start = tfrt.new.chain
  %tensor = tfrt_dht.create_uninitialized_tensor.f32.1 [2]
  %filled = tfrt_dht.set_tensor_with_constant_values.f32 %tensor, %start [3.0 : f32, 4.0 : f32]
  %length = "demo.norm"(%tensor, %filled) {order = 2 : i32} : (!t.tensor, !tfrt.chain) -> f32
  tfrt.return %length : f32
}
