func.func @set_up() -> !tfrt.chain {
  %null = "corert.create_null_op_handler"() : () -> !corert.ophandler
  %cpu = "corert.create_cpu_op_handler"(%null) : (!corert.ophandler) -> !corert.ophandler
  %ch = corert.register_op_handler %cpu "cpu"
  tfrt.return %ch : !tfrt.chain
}

func.func @pair() -> (!tfrt_dist.dist_context, !tfrt_dist.dist_context, !tfrt_dist.task_handle, !tfrt_dist.remote_execute_spec) {
  %cfg:2 = tfrt_dist.test_create_configurations : 2
  %client, %server = tfrt_dist.test_create_distributed_context %cfg#0, %cfg#1 : (!tfrt_dist.dist_context_configuration, !tfrt_dist.dist_context_configuration) -> (!tfrt_dist.dist_context, !tfrt_dist.dist_context)
  %task = tfrt_dist.get_task_handle %client {task_name = "/job:worker/task:1"}
  %spec = tfrt_dist.create_remote_execute_spec %client {output_devices = ["/job:worker/task:1/device:CPU:0"]}
  tfrt.return %client, %server, %task, %spec : !tfrt_dist.dist_context, !tfrt_dist.dist_context, !tfrt_dist.task_handle, !tfrt_dist.remote_execute_spec
}

func.func @fetch(%ch: !tfrt.chain, %remote: !corert.tensorhandle) -> !tfrt.chain {
  %described = "corert.print_tensorhandle"(%remote, %ch) : (!corert.tensorhandle, !tfrt.chain) -> !tfrt.chain
  %host = tfrt.get_device %described {device_name = "CPU:0"}
  %local = corert.transfer_inferred_tensortype %remote, %host
  %done = "corert.print_tensorhandle"(%local, %described) : (!corert.tensorhandle, !tfrt.chain) -> !tfrt.chain
  tfrt.return %done : !tfrt.chain
}

// The second call is sent before the first has run.
func.func @functions() -> !tfrt.chain {
  %ch = tfrt.new.chain
  %ctx, %server, %task, %spec = tfrt.call @pair() : () -> (!tfrt_dist.dist_context, !tfrt_dist.dist_context, !tfrt_dist.task_handle, !tfrt_dist.remote_execute_spec)
  %registered = tfrt_dist.register_tfrt_function (%ch, %ctx, %task) "make" "func.func @make() -> !corert.tensorhandle { %x = corert.const_dense_tensor dense<[1, 2]> : tensor<2xi32>  tfrt.return %x : !corert.tensorhandle }"
  %compiled = tfrt_dist.register_tf_function (%registered, %ctx, %task) "square" "func.func @square(%x: tensor<?xi32>) -> tensor<?xi32> { %y = \"tf.Square\"(%x) {T = i32, device = \"\"} : (tensor<?xi32>) -> tensor<?xi32>  return %y : tensor<?xi32> }"
  %shown = "tfrt_dist.test_print_remote_execute_spec"(%compiled, %ch) : (!tfrt_dist.remote_execute_spec, !tfrt.chain) -> !tfrt.chain
  %made, %x = tfrt_dist.remote_execute [%shown, %ctx, %task, %spec] "make" () : () -> (!tfrt_dist.remote_object_id)
  %squared, %y, %handle = tfrt_dist.remote_execute_th [%ch, %ctx, %task, %compiled, 1] "square" (%x) : (!tfrt_dist.remote_object_id) -> (!tfrt_dist.remote_object_id, !corert.tensorhandle)
  %named = "tfrt_dist.test_print_remote_object_id"(%y, %ch) : (!tfrt_dist.remote_object_id, !tfrt.chain) -> !tfrt.chain
  %first = "tfrt_dist.test_process_next_request"(%server, %named) : (!tfrt_dist.dist_context, !tfrt.chain) -> !tfrt.chain
  %second = "tfrt_dist.test_process_next_request"(%server, %first) : (!tfrt_dist.dist_context, !tfrt.chain) -> !tfrt.chain
  %printed = tfrt.call @fetch(%second, %handle) : (!tfrt.chain, !corert.tensorhandle) -> !tfrt.chain
  %closed = tfrt_dist.test_close_distributed_context %server, %printed
  %done = tfrt.merge.chains %made, %squared, %closed : !tfrt.chain, !tfrt.chain, !tfrt.chain
  tfrt.return %done : !tfrt.chain
}

func.func @ops() -> !tfrt.chain {
  %ch = tfrt.new.chain
  %ctx, %server, %task, %spec = tfrt.call @pair() : () -> (!tfrt_dist.dist_context, !tfrt_dist.dist_context, !tfrt_dist.task_handle, !tfrt_dist.remote_execute_spec)
  %chains = tfrt_dist.test_create_remote_chain_manager %ctx
  %device = "tfrt_dist.test_get_remote_device"(%ctx) {name = "/job:worker/task:1/device:CPU:0"} : (!tfrt_dist.dist_context) -> !tfrt.device
  %remote = "tfrt_dist.create_remote_op_handler"(%ctx, %chains, %device) : (!tfrt_dist.dist_context, !tfrt_dist.remote_chain_manager, !tfrt.device) -> !corert.ophandler
  %local = corert.const_dense_tensor dense<[[1, 2], [3, 4]]> : tensor<2x2xi32>
  %x = corert.transfer_inferred_tensortype %local, %device
  %y = corert.executeop(%remote) "tf.MatMul"(%x, %x) {transpose_b = true} : 1
  %there = corert.executeop.seq(%remote, %ch) "tfrt_test.print"(%y)
  %z = corert.executeop(%remote) "tf.Neg"(%y) : 1
  %done = tfrt.call @fetch(%there, %z) : (!tfrt.chain, !corert.tensorhandle) -> !tfrt.chain
  tfrt.return %done : !tfrt.chain
}

func.func @bytes() -> !tfrt.chain {
  %ch = tfrt.new.chain
  %ctx, %server, %task, %spec = tfrt.call @pair() : () -> (!tfrt_dist.dist_context, !tfrt_dist.dist_context, !tfrt_dist.task_handle, !tfrt_dist.remote_execute_spec)
  %sender = tfrt_dist.get_task_handle %server {task_name = "/job:worker/task:0/device:CPU:0"}
  %key = tfrt_test.get_string {value = "key"}
  %handle = corert.const_dense_tensor dense<[5, 6]> : tensor<2xi32>
  %x = "corert.tensorhandle_to_ht"(%handle) : (!corert.tensorhandle) -> !t.tensor
  %payload = "tfrt_dist.serialize"(%x, %ch) : (!t.tensor, !tfrt.chain) -> !tfrt_dist.payload
  %sent = tfrt_dist.send_bytes %ctx, %task, %key, %payload
  %received = tfrt_dist.recv_bytes %server, %sender, %key
  %y = "tfrt_dist.deserialize"(%received) : (!tfrt_dist.payload) -> !t.tensor
  %done = tfrt_dht.print_tensor %y, %sent
  tfrt.return %done : !tfrt.chain
}

func.func @greet(%before: !tfrt.chain) -> !tfrt.chain {
  %after = tfrt_test.print_hello %before
  tfrt.return %after : !tfrt.chain
}

func.func @chains() -> !tfrt.chain {
  %ch = tfrt.new.chain
  %ctx, %server, %task, %spec = tfrt.call @pair() : () -> (!tfrt_dist.dist_context, !tfrt_dist.dist_context, !tfrt_dist.task_handle, !tfrt_dist.remote_execute_spec)
  %chains = tfrt_dist.test_create_remote_chain_manager %ctx
  %dummy = tfrt_dist.get_dummy_remote_chain
  %ready = tfrt_dist.get_chain_for_task_handle %ch, %chains, %task
  %a, %first = tfrt_dist.remote_execute_func [%ch, %ctx, %task] @greet(%ready) : (!tfrt_dist.remote_object_id) -> (!tfrt_dist.remote_object_id)
  %set = tfrt_dist.set_chain_for_task_handle %ch, %chains, %task, %first
  %latest = tfrt_dist.get_chain_for_task_handle %set, %chains, %task
  %b, %second = tfrt_dist.remote_execute_func [%ch, %ctx, %task] @greet(%latest) : (!tfrt_dist.remote_object_id) -> (!tfrt.chain)
  %c, %third = tfrt_dist.remote_execute_func [%second, %ctx, %task] @greet(%dummy) : (!tfrt_dist.remote_object_id) -> (!tfrt.chain)
  %0 = "tfrt_dist.test_process_next_request"(%server) : (!tfrt_dist.dist_context) -> !tfrt.chain
  %1 = "tfrt_dist.test_process_next_request"(%server) : (!tfrt_dist.dist_context) -> !tfrt.chain
  %2 = "tfrt_dist.test_process_next_request"(%server) : (!tfrt_dist.dist_context) -> !tfrt.chain
  tfrt.return %third : !tfrt.chain
}

// Task 1 is told its output's id, and has task 0 produce that object, from a program that the pass has replaced.
func.func @preallocated() -> !tfrt.chain {
  %ch = tfrt.new.chain
  %ctx, %server, %task, %spec = tfrt.call @pair() : () -> (!tfrt_dist.dist_context, !tfrt_dist.dist_context, !tfrt_dist.task_handle, !tfrt_dist.remote_execute_spec)
  %self = tfrt_dist.get_task_handle %ctx {task_name = "/job:worker/task:0"}
  %name = tfrt_test.get_string {value = "/job:worker/task:0/device:CPU:0"}
  %faked = tfrt_dist.test_register_fake_compiler_pass "tfrt" "func.func @inner() -> !corert.tensorhandle { %x = corert.const_dense_tensor dense<7> : tensor<1xi32>  tfrt.return %x : !corert.tensorhandle }" (%name)
  %at_home = tfrt_dist.register_tf_function (%faked, %ctx, %self) "inner" ""
  %registered = tfrt_dist.register_tfrt_function (%ch, %ctx, %task) "outer" "func.func @outer(%ctx: !tfrt_dist.dist_context, %out: !tfrt_dist.remote_object_id) -> !corert.tensorhandle { %ch = tfrt.new.chain  %same = tfrt_dist.get_distributed_context  %task = tfrt_dist.get_task_handle %same {task_name = \"/job:worker/task:0\"}  %spec = tfrt_dist.create_remote_execute_spec %ctx {output_devices = [\"/job:worker/task:0/device:CPU:0\"]}  %done, %th = tfrt_dist.remote_execute_th_preallocated [%ch, %ctx, %task, %spec, 0, 1] \"inner\" (%out) : (!tfrt_dist.remote_object_id) -> (!corert.tensorhandle)  tfrt.return %th : !corert.tensorhandle }"
  %ran, %id, %handle = tfrt_dist.remote_execute_th [%registered, %ctx, %task, %at_home, 1] "outer" () : () -> (!tfrt_dist.remote_object_id, !corert.tensorhandle)
  %same = tfrt_dist.get_remote_object_id_from_th %handle
  %0 = "tfrt_dist.test_process_next_request"(%server) : (!tfrt_dist.dist_context) -> !tfrt.chain
  %1 = "tfrt_dist.test_process_next_request"(%ctx) : (!tfrt_dist.dist_context) -> !tfrt.chain
  %named = "tfrt_dist.test_print_remote_object_id"(%same, %ran) : (!tfrt_dist.remote_object_id, !tfrt.chain) -> !tfrt.chain
  %done = tfrt.call @fetch(%named, %handle) : (!tfrt.chain, !corert.tensorhandle) -> !tfrt.chain
  tfrt.return %done : !tfrt.chain
}
