// Runs one op with fixed attributes, from a bounded cache of plans keyed by its inputs.
#pragma once

#include "executor/function.h"
#include "executor/plan.h"

namespace tfrt {

class Dispatcher : public Object {
 public:
  static constexpr Kind kKind = Kind::kDispatcher;

  // `shape_inputs` are those whose values, and not only their shapes, decide the plan.
  explicit Dispatcher(std::vector<uint32_t> shape_inputs) : shape_inputs_(std::move(shape_inputs)) {}

  // Sets the results or the error. False, with nothing done, if that would take Python and may not.
  bool Run(const Operands& operands, std::span<Value> results, Ref<Error>& error, Request& request,
           bool may_enter_python);

  // The kernel of an op whose first attribute is its dispatcher.
  static void RunKernel(KernelFrame& frame);

 protected:
  // These two enter Python. MakePlan gives a plan, an error, or a chain if the op has no plan for these inputs.
  virtual Value MakePlan(const Operands& operands, Request& request) = 0;
  virtual Ref<Error> Evaluate(const Operands& operands, std::span<Value> results, Request& request) = 0;

 private:
  static constexpr size_t kMaxPlans = 32;
  using Key = SmallVector<int64_t, 32>;
  struct Entry : Object {
    explicit Entry(const Key& key) : key(key) {}
    Key key;
    Value plan;
  };

  bool MakeKey(const Operands& operands, Key& key) const;
  Ref<Entry> Find(const Key& key);
  void Remember(Ref<Entry> entry);

  const std::vector<uint32_t> shape_inputs_;
  SpinLock lock_;
  std::vector<Ref<Entry>> entries_;  // most recently used first
};

// The kernel of a specialised region, whose first attribute is its plan.
void RunPlanKernel(KernelFrame& frame);

}  // namespace tfrt
