// Plans and dispatchers, as Python's planners make them.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "bindings/python.h"
#include "executor/dispatcher.h"

namespace tfrt::python {
namespace {

const cpu::PrimitiveEntry& FindPrimitive(const std::string& instruction_set, const std::string& name) {
  for (auto* const* set = cpu::SupportedInstructionSets(); *set; ++set) {
    if ((*set)->name != instruction_set) continue;
    for (const cpu::PrimitiveEntry* entry = (*set)->primitives; entry->name; ++entry) {
      if (entry->name == name) return *entry;
    }
  }
  throw nb::value_error("no such primitive");
}

// (dtype code, item size, shape)
TensorMeta MetaOf(nb::handle row) {
  const auto shape = nb::cast<std::vector<int64_t>>(row[2]);
  return {nb::cast<uint8_t>(row[0]), nb::cast<uint8_t>(row[1]), Shape(shape.begin(), shape.end())};
}

// (primitive, parameter block, operand addresses, label, flops)
Plan::Step StepOf(nb::handle row, const std::string& instruction_set) {
  const cpu::PrimitiveEntry& primitive = FindPrimitive(instruction_set, nb::cast<std::string>(row[0]));
  const auto block = nb::cast<nb::bytes>(row[1]);
  if (block.size() != primitive.parameter_bytes) throw nb::value_error("the parameter block has the wrong size");
  Plan::Step step{primitive.run, std::vector<int64_t>((block.size() + 7) / 8), {}, nb::cast<std::string>(row[3]),
                  nb::cast<double>(row[4])};
  std::memcpy(step.parameters.data(), block.c_str(), block.size());
  for (const auto& address : nb::cast<std::vector<std::optional<std::pair<uint32_t, size_t>>>>(row[2])) {
    step.operands.push_back(address ? std::optional(Plan::Address{address->first, address->second}) : std::nullopt);
  }
  return step;
}

Value BuildPlan(const std::string& instruction_set, nb::list inputs, nb::list outputs, nb::list constants,
                nb::list steps, size_t arena_bytes, const Handle<ArenaPool>& arenas) {
  auto plan = Make<Plan>();
  for (nb::handle row : inputs) plan->inputs.push_back(MetaOf(row));
  for (nb::handle row : outputs) {
    plan->outputs.push_back(
        {MetaOf(row[0]), nb::cast<std::optional<uint32_t>>(row[1]), nb::cast<std::vector<uint32_t>>(row[2])});
  }
  for (nb::handle array : constants) {
    const Ref<Tensor> tensor = TensorFromArray(array);
    if (!tensor) throw nb::value_error("a plan's constants must be numeric arrays");
    // Holding the array itself keeps it in the cache of packed weights, and marks it as not the plan's to reuse.
    const Buffer& buffer = *tensor->buffer;
    plan->constants.push_back(buffer.IsBorrowed() ? tensor->buffer
                                                  : Buffer::Borrow(buffer.data(), buffer.size(), PythonObject::Wrap(array)));
  }
  for (nb::handle row : steps) plan->steps.push_back(StepOf(row, instruction_set));
  plan->arena_bytes = arena_bytes;
  plan->arenas = arenas.ref;
  return plan;
}

// `site` has plan(inputs, constant flags) -> plan or None, and evaluate(inputs) -> outputs.
class PythonDispatcher final : public Dispatcher {
 public:
  PythonDispatcher(nb::handle site, std::vector<uint32_t> shape_inputs, std::string label)
      : Dispatcher(std::move(shape_inputs)), site_(PythonObject::Wrap(site)), label_(std::move(label)) {}

 private:
  static nb::list Inputs(const KernelFrame& frame) {
    nb::list inputs;
    for (size_t i = 0; i < frame.argument_count(); ++i) inputs.append(ToPython(frame.argument(i)));
    return inputs;
  }

  Value MakePlan(const KernelFrame& frame) override {
    nb::gil_scoped_acquire gil;
    try {
      nb::list is_constant;
      for (size_t i = 0; i < frame.argument_count(); ++i) is_constant.append(frame.argument(i).As<Tensor>()->constant_id != 0);
      return FromPython(PythonObject::Of(*site_).attr("plan")(Inputs(frame), is_constant));
    } catch (nb::python_error& error) {
      return ErrorFromCurrentException(error, frame.caller.request);
    }
  }

  Ref<Error> Evaluate(const KernelFrame& frame, std::span<Value> results) override {
    Request& request = frame.caller.request;
    const auto start = std::chrono::steady_clock::now();
    nb::gil_scoped_acquire gil;
    try {
      const nb::object outputs = PythonObject::Of(*site_).attr("evaluate")(Inputs(frame), Handle<Resources>{request.resources});
      for (size_t i = 0; i < results.size(); ++i) results[i] = FromPython(outputs[i]);
    } catch (nb::python_error& error) {
      return ErrorFromCurrentException(error, request);
    }
    if (request.profile) request.profile->Record(label_, 0, start);
    return {};
  }

  const Ref<Foreign> site_;
  const std::string label_;
};

}  // namespace

void BindPlans(nb::module_& module) {
  nb::class_<Handle<ArenaPool>>(module, "ArenaPool").def("__init__", [](Handle<ArenaPool>* self) {
    new (self) Handle<ArenaPool>{Make<ArenaPool>()};
  });

  module.def("instruction_sets", [] {
    nb::list sets;
    for (auto* const* set = cpu::SupportedInstructionSets(); *set; ++set) {
      sets.append(nb::make_tuple((*set)->name, (*set)->lanes, (*set)->panel_columns));
    }
    return sets;
  });
  module.def("build_plan", BuildPlan);
  module.def("build_dispatcher", [](nb::handle site, std::vector<uint32_t> shape_inputs, std::string label) {
    return Value(Make<PythonDispatcher>(site, std::move(shape_inputs), std::move(label)));
  });
}

}  // namespace tfrt::python
