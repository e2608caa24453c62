// A plan is a fixed list of primitives for fixed input shapes: one op, or a whole specialised region of a model.
#pragma once

#include <optional>

#include "cpu/primitive.h"
#include "host/context.h"
#include "host/tensor.h"

namespace tfrt {

// Scratch memory for plans: one arena for each concurrent call, grown to the largest plan that it has served.
class ArenaPool : public Object {
 public:
  Ref<Buffer> Take(size_t bytes, Allocator& allocator);
  void Return(Ref<Buffer> arena);

 private:
  SpinLock lock_;
  std::vector<Ref<Buffer>> free_;
};

struct Plan : Object {
  static constexpr Kind kKind = Kind::kPlan;

  // Spaces are numbered: the arena, the inputs, the outputs, the constants.
  struct Address {
    uint32_t space;
    size_t offset;
  };
  struct Step {
    cpu::Primitive run;
    std::vector<int64_t> parameters;
    std::vector<std::optional<Address>> operands;
    std::string label;
    double flops;
  };
  struct Output {
    TensorMeta meta;
    std::optional<uint32_t> same_as;  // the space that already holds it: an input, earlier output or constant
    std::vector<uint32_t> may_reuse;  // inputs that it may overwrite if nobody else holds them
  };

  // Sets `results` and returns null, or returns the error. A uniquely held input may be overwritten.
  Ref<Error> Run(std::span<const Tensor* const> tensors, std::span<Value> results, Request& request) const;

  std::vector<TensorMeta> inputs;
  std::vector<Output> outputs;
  std::vector<Ref<Buffer>> constants;
  std::vector<Step> steps;
  size_t arena_bytes = 0;
  Ref<ArenaPool> arenas;
};

}  // namespace tfrt
