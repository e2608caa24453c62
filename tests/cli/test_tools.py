"""tfrt_translate, tfrt_opt and bef_executor."""

import json
import re

import pytest
from support import EXAMPLES, FIXTURES, ROOT, execute, tool

DOCUMENTED = [
    pytest.param(text, id=f"{page.stem}-{index}", marks=[pytest.mark.gpu] * ("device.get CUDA" in text))
    for page in sorted((ROOT / "docs").glob("*.md"))
    for index, text in enumerate(re.findall(r"```mlir\n(.*?)```", page.read_text(), re.DOTALL))
]
DIVISION = """func.func @main() -> i32 {
  %zero = tfrt.constant.i32 0
  %q, %r = tfrt.div.i32 %zero, %zero COMMENT
  tfrt.return %q : i32
}
"""


def run_file(folder, text, *flags):
    (folder / "p.mlir").write_text(text)
    tool("tfrt_translate", "--mlir-to-bef", "p.mlir", "-o", "p.bef", cwd=folder)
    return tool("bef_executor", "p.bef", *flags, cwd=folder, check=False)


@pytest.mark.parametrize("text", DOCUMENTED)
def test_the_manuals_programs_print_what_it_says(tmp_path, text):
    done, promised = run_file(tmp_path, text), re.findall(r"^// (.*)", text, re.MULTILINE)
    assert done.returncode == 0 and promised
    assert [line for line in done.stdout.decode().splitlines() if line in promised] == promised


@pytest.mark.parametrize("library", ["kernels.py", "kernels"])
def test_a_custom_kernel_from_a_file_or_a_module(library):
    bef = tool("tfrt_translate", "-mlir-to-bef", EXAMPLES / "custom_kernel.mlir").stdout
    done = tool("bef_executor", f"--shared_libs={library}", stdin=bef, cwd=EXAMPLES, env={"PYTHONPATH": str(EXAMPLES)})
    assert done.stdout.endswith(b"'main' returned 5.000000e+00\n")


def test_the_spellings_of_2021():
    text = """func @old() {
      %ch = tfrt.new.chain
      %t = dht.create_uninitialized_tensor.i32.1 [2 : i64]
      %ch1 = "dht.fill_tensor_with_constant.i32"(%t, %ch) {value = 7 : i32} : (!t.tensor, !tfrt.chain) -> !tfrt.chain
      %ch2 = dht.print_tensor %t, %ch1
      %s = "tfrt_test.get_string"() {string_attr = "héllo"} : () -> !tfrt.string
      "tfrt_test.print_string"(%s, %ch2) : (!tfrt.string, !tfrt.chain) -> !tfrt.chain
      tfrt.return
    }"""
    assert execute(text)[1:] == ["DenseHostTensor dtype = i32, shape = [2], values = [7, 7]", "string = héllo"]


@pytest.mark.parametrize(
    ("comment", "status", "complaint"),
    [
        ("", 1, "p.mlir:3:12: error: unexpected error: runtime error: Divide by zero\n"),
        ("// expected-error {{by zero}}", 0, ""),
        ("// expected-error-re {{Div{{.*}}zero}}", 0, ""),
        ("// expected-error {{zero}}\n// expected-error @below {{never}}", 1, 'error: expected error "never" was not'),
    ],
)
def test_runtime_errors_are_held_against_comments(tmp_path, comment, status, complaint):
    done = run_file(tmp_path, DIVISION.replace("COMMENT", comment), "-print_error_code")
    assert done.stdout.endswith(b"'main' returned <<error: Divide by zero, code: Unknown>>\n")
    assert done.returncode == status and complaint in done.stderr.decode() and bool(complaint) == bool(done.stderr)


def test_choosing_functions():
    text = "".join(f"func.func @{name}() {{ tfrt.return }}\n" for name in "abc")
    lines = execute(text, "-functions", "c,b,c", "--test_init_function=b")
    assert lines == [f"--- Running '{name}':" for name in "bcc"]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["bef_executor", "absent.bef"], "cannot open input file 'absent.bef'"),
        (["bef_executor", "--work_queue_type=mstd:0"], "couldn't create work queue type mstd:0"),
        (["bef_executor", "--functions=x", FIXTURES / "tour_v0.bef"], "couldn't find function x"),
        (["bef_executor", "--shared_libs=absent.py"], "couldn't load library absent.py"),
        (["bef_executor", "--colour"], "unrecognized arguments"),
        (["bef_executor", FIXTURES / "tour.mlir"], "runtime error: invalid BEF file header detected"),
        (["tfrt_translate"], "give either"),
        (["tfrt_translate", "-bef-to-mlir"], "BEF file is empty."),
        (["tfrt_translate", "-bef-to-mlir", FIXTURES / "tour.mlir"], "Invalid BEF file header detected"),
        (["btf_info", FIXTURES / "tour.mlir"], "not BTF"),
    ],
)
def test_a_mistake_gives_one_line_and_status_1(arguments, complaint):
    done = tool(*arguments, check=False)
    assert (done.returncode, done.stderr.count(b"\n")) == (1, 1) and complaint in done.stderr.decode()


def test_a_failed_translation_keeps_the_old_output(tmp_path):
    (tmp_path / "out.bef").write_bytes(b"old")
    done = tool("tfrt_translate", "-mlir-to-bef", "-o", tmp_path / "out.bef", stdin=b"func.func @f( {", check=False)
    assert done.stderr.startswith(b"<stdin>:1:15: error: expected a type") and done.returncode == 1
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_a_file_without_optional_sections_runs_alike():
    flags = "tfrt_translate", "-mlir-to-bef", EXAMPLES / "async.mlir"
    whole, bare = tool(*flags).stdout, tool(*flags, "--disable-optional-sections=true").stdout
    assert len(bare) < len(whole)
    assert tool("bef_executor", stdin=bare).stdout == tool("bef_executor", stdin=whole).stdout


@pytest.mark.parametrize(
    "line",
    [
        '%x = "tfrt.constant.i64"() {value = 5 : i32} : () -> i64',
        '%x = "tfrt.constant.f32"() {value = 0.5 : f64} : () -> f32',
        '%x = "tfrt.constant.i32"() {value = 5 : i32, aaa = 3 : i32} : () -> i32',
        "%d = tfrt_dht.set_tensor_with_constant_values.i32 %t, %c [1, 2]",
    ],
)
def test_attributes_that_would_be_misread_without_optional_sections_are_refused(line):
    text = f"func.func @f(%t: !t.tensor, %c: !tfrt.chain) {{\n{line}\ntfrt.return\n}}".encode()
    done = tool("tfrt_translate", "-mlir-to-bef", "--disable-optional-sections", stdin=text, check=False)
    assert done.returncode == 1 and b"without the optional sections, attribute" in done.stderr


def test_inlining_keeps_a_function_that_a_nested_attribute_names():
    text = b"""func.func private @g() { tfrt.return }
        func.func @f() { "x.y"() {d = {fn = [@g]}} : () -> ()
        tfrt.return }"""
    assert b"private @g" in tool("tfrt_opt", "-inline", stdin=text).stdout


def test_the_failure_of_a_sync_function_without_results_is_shown(tmp_path):
    text = """func.func @quiet() attributes {tfrt.sync} {
          %zero = tfrt.constant.i32 0
          %q, %r = tfrt.div.i32 %zero, %zero
          tfrt.return
        }
        func.func @caller() {
          tfrt.call @quiet() : () -> ()
          tfrt.return
        }"""
    done = run_file(tmp_path, text)
    assert b"'quiet' failed: " in done.stderr and b"runtime error: Divide by zero" in done.stderr


def test_allocators(tmp_path):
    text = "func.func @main() {\n%t = tfrt_dht.create_uninitialized_tensor.f32.1 [256]\nLEAK\ntfrt.return\n}"
    plain, leaky = text.replace("LEAK", ""), text.replace("LEAK", '"tfrt_test.memory_leak_one_int32"() : () -> ()')
    assert "Max number of bytes allocated = 1088" in execute(plain, "--host_allocator_type=profiled_allocator")
    assert b"Cannot allocate tensor" in run_file(tmp_path, plain, "--host_allocator_type=test_fixed_size_1k").stderr
    done = run_file(tmp_path, leaky)
    assert done.returncode == 1 and done.stdout.endswith(b"Memory leak detected: 1 alive allocations, 4 alive bytes\n")


@pytest.mark.parametrize("queue", ["s", "mstd:2"])
def test_a_trace_has_each_native_kernel_only_at_the_debug_level(queue):
    def names(*flags):
        lines = execute(
            (EXAMPLES / "async.mlir").read_text(), "--tracing_sink=chrome", f"--work_queue_type={queue}", *flags
        )
        return [event["name"] for event in json.loads(lines[-1])["traceEvents"]]

    assert names("--enable_tracing") == ["Function: main", "Bef Executor"]
    assert names("--enable_tracing", "--tracing_level=debug").count("tfrt.mul.i32") == 2


def test_inlining_keeps_the_results_and_what_is_still_referred_to():
    inlined = tool("tfrt_opt", "-inline", FIXTURES / "tour.mlir").stdout.decode()
    assert re.findall(r"tfrt\.call @(\w+)", inlined) == ["area"] and "private @keep" in inlined
    assert execute(inlined)[-1] == "'main' returned 5,84,2688,2.250000e+00"
    assert tool("tfrt_opt", "-inline", EXAMPLES / "fib.mlir").stdout.count(b"tfrt.call @fib") == 2


def test_split_input_and_verified_diagnostics():
    text = """// expected-remark @+1 {{stream id: 0, stream cost: 12, parent stream: -1}}
    func.func @f() -> i32 attributes {tfrt.cost_threshold = 10} {
      %a = tfrt.constant.i32 1 // expected-remark {{stream id: 0}}
      %b = tfrt.constant.i32 2 // expected-remark {{stream id: 1, stream cost: 10, parent stream: 0}}
      tfrt.return %a : i32 // expected-remark {{stream id: 0}}
    }
    // -----
    func.func @f() { tfrt.return %a : i32 } // expected-error {{undeclared SSA value}}
    """
    flags = "-split-input-file", "-verify-diagnostics", "-tfrt-print-stream"
    assert tool("tfrt_opt", *flags, stdin=text.encode()).stderr == b""
    done = tool("tfrt_opt", *flags, stdin=text.replace("undeclared", "other").encode(), check=False)
    assert done.returncode == 1 and done.stderr.startswith(b"<stdin>:8:34: error: unexpected error: use of undeclared")


@pytest.mark.parametrize(
    "line",
    [
        '%x = "tfrt.constant.i32"() {value = true} : () -> i32',
        '%x = "corert.executeop"(%h) {op_name = "a", op_attrs = [["a", 1], ["a", 2]], op_func_attrs = []}'
        " : (!corert.ophandler) -> !corert.tensorhandle",
        '"tfrt.if"(%b, %i) ({^bb0(%a: i32): %x = tfrt.add.i32 %a, %i\ntfrt.return}, {^bb0(%a: i32): tfrt.return})'
        " : (i1, i32) -> ()",
    ],
)
def test_what_custom_syntax_cannot_say_survives_printing(line):
    text = f"func.func @f(%b: i1, %i: i32, %h: !corert.ophandler) {{\n{line}\ntfrt.return\n}}".encode()
    generic = "tfrt_opt", "--mlir-print-op-generic"
    assert tool(*generic, stdin=tool("tfrt_opt", stdin=text).stdout).stdout == tool(*generic, stdin=text).stdout
