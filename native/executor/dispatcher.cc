#include "executor/dispatcher.h"

#include <algorithm>
#include <cstring>
#include <mutex>

namespace tfrt {
namespace {

using Tensors = SmallVector<const Tensor*, 8>;

// False if an argument is something else, such as a string tensor or a variable.
bool GatherTensors(const KernelFrame& frame, Tensors& tensors) {
  for (size_t i = 0; i < frame.argument_count(); ++i) tensors.push_back(frame.argument(i).As<Tensor>());
  return std::find(tensors.begin(), tensors.end(), nullptr) == tensors.end();
}

void Finish(KernelFrame& frame, Values& results, Ref<Error> error) {
  if (!error) {
    std::uninitialized_move(results.begin(), results.end(), frame.results());
  } else if (frame.caller.request.IsCancelled()) {
    frame.Propagate(frame.caller.request.cancellation());
  } else {
    frame.Fail(std::move(error));
  }
}

}  // namespace

void Dispatcher::MakeKey(std::span<const Tensor* const> inputs, Key& key) const {
  for (const Tensor* input : inputs) {
    key.push_back(input->constant_id);
    key.push_back(input->meta.dtype + (input->meta.shape.size() << 8));
    for (int64_t size : input->meta.shape) key.push_back(size);
  }
  for (uint32_t index : shape_inputs_) {
    const Tensor& input = *inputs[index];
    const size_t bytes = input.constant_id ? 0 : input.meta.ByteSize();
    for (size_t at = 0; at < bytes; at += sizeof(int64_t)) {
      int64_t word = 0;
      std::memcpy(&word, input.buffer->data() + at, std::min(sizeof word, bytes - at));
      key.push_back(word);
    }
  }
}

Ref<Dispatcher::Entry> Dispatcher::Find(const Key& key) {
  std::lock_guard guard(lock_);
  const auto found = std::ranges::find_if(entries_, [&](const Ref<Entry>& entry) { return entry->key == key; });
  if (found == entries_.end()) return {};
  std::rotate(entries_.begin(), found, found + 1);
  return entries_.front();
}

void Dispatcher::Remember(Ref<Entry> entry) {
  Ref<Entry> evicted;  // dropped after the lock, because that may take the GIL
  std::lock_guard guard(lock_);
  if (entries_.size() == kMaxPlans) {
    evicted = std::move(entries_.back());
    entries_.pop_back();
  }
  entries_.insert(entries_.begin(), std::move(entry));
}

void Dispatcher::RunKernel(KernelFrame& frame) {
  Dispatcher& self = *frame.attribute(0).As<Dispatcher>();
  Values results(frame.kernel->result_count);
  Tensors inputs;
  if (GatherTensors(frame, inputs)) {
    Key key;
    self.MakeKey(inputs, key);
    Ref<Entry> entry = self.Find(key);
    if (!entry) {
      if (frame.YieldIfComputeWorker()) return;
      entry = Make<Entry>(key);
      entry->plan = self.MakePlan(frame);
      if (entry->plan.IsError()) return Finish(frame, results, Ref<Error>::Share(entry->plan.As<Error>()));
      self.Remember(entry);
    }
    if (const Plan* plan = entry->plan.As<Plan>()) {
      return Finish(frame, results, plan->Run(inputs, results, frame.caller.request));
    }
  }
  if (!frame.YieldIfComputeWorker()) Finish(frame, results, self.Evaluate(frame, results));
}

void RunPlanKernel(KernelFrame& frame) {
  const Plan& plan = *frame.attribute(0).As<Plan>();
  Tensors inputs;
  GatherTensors(frame, inputs);
  // An input may come from a NumPy implementation, which could disagree with its own metadata function.
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] && inputs[i]->meta == plan.inputs[i]) continue;
    return frame.Fail(Code::kInvalidArgument, "input " + std::to_string(i) + " is not of the dtype and the shape " +
                                                  plan.inputs[i].Describe() + " that its region was planned for");
  }
  Values results(plan.outputs.size());
  Finish(frame, results, plan.Run(inputs, results, frame.caller.request));
}

}  // namespace tfrt
