// Runs one op with fixed attributes, from a bounded cache of plans keyed by its inputs.
#pragma once

#include "direct/call.h"
#include "executor/function.h"
#include "executor/plan.h"

namespace tfrt {

class Dispatcher : public Object {
 public:
  static constexpr Kind kKind = Kind::kDispatcher;
  using Key = SmallVector<int64_t, 32>;

  // What is known of the op for inputs of certain dtypes and shapes.
  struct Entry : Object {
    explicit Entry(const Key& key) : key(key) {}
    Key key;
    Value plan;                  // a chain if there is none
    std::vector<Value> results;  // tensors without buffers; none if only running the op can tell
    bool is_costly = false;      // worth handing to another thread
  };

  // `shape_inputs` are those whose values, and not only their shapes, decide the plan.
  Dispatcher(std::vector<uint32_t> shape_inputs, std::string label, direct::Kernel direct, double direct_option)
      : shape_inputs(std::move(shape_inputs)),
        label_(std::move(label)),
        direct_(direct),
        direct_option_(direct_option) {}

  // The entry for these inputs, of which only the shape inputs need buffers. Null, with `error` set, if the op refuses
  // them. It may enter Python.
  Ref<Entry> Prepare(const Operands& operands, Ref<Error>& error, Request& request);

  // Sets the results or the error. False, with nothing done, if that would take Python and may not.
  bool Run(const Operands& operands, std::span<Value> results, Ref<Error>& error, Request& request,
           bool may_enter_python);

  // Runs the op without a plan. The results may be futures.
  Ref<Error> Evaluate(const Operands& operands, std::span<Value> results, Request& request) {
    return RunDirectly(operands, results, request) ? Ref<Error>() : RunInPython(operands, results, request);
  }

  // The kernel of an op whose first attribute is its dispatcher.
  static void RunKernel(KernelFrame& frame);

  static inline std::atomic<uint64_t> hits{0}, misses{0};
  const std::vector<uint32_t> shape_inputs;

 protected:
  // Fills in the entry, in Python.
  virtual Ref<Error> Describe(const Operands& operands, Entry& entry, Request& request) = 0;
  virtual Ref<Error> RunInPython(const Operands& operands, std::span<Value> results, Request& request) = 0;

  const std::string label_;

 private:
  static constexpr size_t kMaxPlans = 32;

  bool RunDirectly(const Operands& operands, std::span<Value> results, Request& request) const;
  bool MakeKey(const Operands& operands, Key& key) const;
  Ref<Entry> Find(const Key& key);
  Ref<Entry> Add(const Key& key, const Operands& operands, Ref<Error>& error, Request& request);

  const direct::Kernel direct_;
  const double direct_option_;
  SpinLock lock_;
  std::vector<Ref<Entry>> entries_;  // most recently used first
};

// The kernel of a specialised region, whose first attribute is its plan.
void RunPlanKernel(KernelFrame& frame);

}  // namespace tfrt
