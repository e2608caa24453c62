// Starting a call, and running sync functions.
#include "executor/function.h"

#include <algorithm>

#include "host/thread_state.h"

namespace tfrt {
namespace {

constexpr uint32_t kCallsPerPoll = 1 << 14;

// Cancels the whole request: recursion that branches would otherwise go on almost for ever.
void RefuseRecursion(const Function& function, Value* results, Caller caller) {
  Request& request = caller.request;
  if (!request.IsCancelled()) {
    const std::string name = function.name.empty() ? "a region" : "function '" + function.name + "'";
    auto error = Make<Error>(Code::kResourceExhausted, "calls nest too deeply: " + name + " was reached at depth " +
                                                           std::to_string(caller.depth));
    request.Cancel(std::move(error), true);
  }
  std::uninitialized_fill_n(results, function.results.size(), request.cancellation());
}

}  // namespace

bool KernelFrame::YieldIfComputeWorker() {
  return yielded = ThreadState::Current().is_compute_worker && !caller.request.host->IsStopping();
}

template <class Schedule>
void Function::Defer(std::span<Value> arguments, Value* results, Caller caller, Schedule schedule) const {
  Values moved(std::make_move_iterator(arguments.begin()), std::make_move_iterator(arguments.end()));
  auto resume = [next = Continuation(*this, caller), promises = Promises(results, this->results.size())](Values ready) {
    Values outcomes(promises.size());
    next.function.Call(ready, outcomes.data(), next.caller());
    promises.Resolve(outcomes);
  };
  schedule(std::move(moved), std::move(resume));
}

void Function::CallLater(std::span<Value> arguments, Value* results, Caller caller, bool blocking) const {
  Defer(arguments, results, caller, [&](Values moved, auto resume) {
    const Task task = Task::From([moved = std::move(moved), resume]() mutable { resume(std::move(moved)); });
    WorkQueue& queue = *caller.request.host->queue;
    blocking ? queue.EnqueueBlocking(task) : queue.Enqueue(task);
  });
}

void Function::Call(std::span<Value> arguments, Value* results, Caller caller) const {
  ThreadState& thread = ThreadState::Current();
  if (++thread.calls_since_poll % kCallsPerPoll == 0) caller.request.Poll();
  if (caller.depth >= kMaxDepth) return RefuseRecursion(*this, results, caller);
  if (thread.StackIsLow()) {
    // A task starts on an empty stack. A sync caller would wait for it on this one, so that is refused.
    if (is_sync || caller.request.host->IsStopping()) return RefuseRecursion(*this, results, caller);
    return CallLater(arguments, results, caller, true);
  }
  if (!is_sync) return RunAsync(arguments, results, {caller.request, caller.depth + 1});
  if (may_block && thread.is_compute_worker && !caller.request.host->IsStopping()) {
    return CallLater(arguments, results, caller, true);
  }
  if (!std::all_of(arguments.begin(), arguments.end(), Settle)) {
    return Defer(arguments, results, caller, [](Values moved, auto resume) { RunWhenReady(std::move(moved), resume); });
  }
  RunSync(arguments, results, caller);
}

// The first error skips every later kernel and becomes every result.
void Function::RunSync(std::span<Value> arguments, Value* outputs, Caller caller) const {
  ThreadState& thread = ThreadState::Current();
  const size_t bytes = registers.size() * sizeof(Value);
  auto* values = static_cast<Value*>(thread.TakeBlock(bytes));
  Value failure;
  KernelFrame frame(*this, values, {caller.request, caller.depth + 1, &failure});
  const auto define = [&](uint32_t index) {
    if (values[index].IsFuture()) caller.request.Await(values[index], true);
    if (values[index].IsError() && !failure.IsError()) failure = values[index];
    values[index].SpreadOver(registers[index].uses);
  };

  for (uint32_t i = 0; i < argument_count; ++i) {
    new (values + i) Value(std::move(arguments[i]));
    define(i);
  }
  for (const Kernel& kernel : kernels) {
    frame.kernel = &kernel;
    if (!failure.IsError() && caller.request.IsCancelled()) failure = caller.request.cancellation();
    failure.IsError() ? frame.SetAllResults(Value()) : kernel.run(frame);
    for (uint32_t operand : kernel.operands) values[operand].DropUse();
    for (uint32_t i = 0; i < kernel.result_count; ++i) define(kernel.first_result + i);
  }
  for (size_t i = 0; i < results.size(); ++i) {
    Value result = values[results[i]].TakeUse();
    new (outputs + i) Value(failure.IsError() ? failure : std::move(result));
  }
  if (failure.IsError() && caller.failure) *caller.failure = failure;
  thread.ReturnBlock(values, bytes);
}

}  // namespace tfrt
