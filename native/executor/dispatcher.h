// Runs one op with fixed attributes, from a bounded cache of plans keyed by its inputs.
#pragma once

#include "direct/call.h"
#include "executor/function.h"
#include "executor/plan.h"
#include "executor/plan_cache.h"

namespace tfrt {

class Dispatcher : public Object {
 public:
  static constexpr Kind kKind = Kind::kDispatcher;
  using Key = PlanCache::Key;
  using Entry = PlanCache::Entry;

  struct Options {
    std::vector<uint32_t> shape_inputs;  // whose values, and not only their shapes, decide the plan
    bool bakes_constants;                // whether those of other constants do too
    std::string label;
    direct::Kernel direct;
    double direct_option;
    Ref<PlanCache> cache;
  };

  explicit Dispatcher(Options options) : options(std::move(options)) { ++this->options.cache->users; }
  ~Dispatcher() override { --options.cache->users; }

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
  const Options options;

 protected:
  // Fills in the entry, in Python.
  virtual Ref<Error> Describe(const Operands& operands, Entry& entry, Request& request) = 0;
  virtual Ref<Error> RunInPython(const Operands& operands, std::span<Value> results, Request& request) = 0;

 private:
  bool RunDirectly(const Operands& operands, std::span<Value> results, Request& request) const;
  bool MakeKey(const Operands& operands, Key& key) const;
  Ref<Entry> Find(const Key& key);
  Ref<Entry> Add(const Key& key, const Operands& operands, Ref<Error>& error, Request& request);
};

// The kernel of a specialised region, whose first attribute is its plan.
void RunPlanKernel(KernelFrame& frame);

}  // namespace tfrt
