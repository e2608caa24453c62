// Arithmetic on shapes.
#include "direct/call.h"

namespace tfrt::direct {
namespace {

constexpr int64_t kLongestRange = 1 << 24;

// Option: the results' dtype.
bool Shapes(Call& call) {
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    if (!call.Write(i, uint8_t(call.option), ShapeOf(call.rank(i)), call.shape(i))) return false;
  }
  return true;
}

// Option: the result's dtype.
bool Size(Call& call) { return call.Write(0, uint8_t(call.option), {}, ShapeOf(call.size(0))); }

// Of a vector of sizes. Option: keep_dims.
bool Prod(Call& call) {
  Integers sizes, axes;
  if (call.rank(1) > 1 || !call.Read(1, axes) || axes.size() != 1 || (axes[0] != 0 && axes[0] != -1)) return false;
  if (!call.Read(0, sizes, 1) || Product(sizes) < 0) return false;
  return call.Write(0, call.meta(0).dtype, call.option ? ShapeOf(1) : Shape(), ShapeOf(Product(sizes)));
}

// Upwards from a size, in steps of one.
bool Range(Call& call) {
  Integers start, limit, delta;
  if (call.meta(1) != call.meta(0) || call.meta(2) != call.meta(0) || !call.Read(0, start, 0)) return false;
  call.Read(1, limit), call.Read(2, delta);
  if (delta[0] != 1 || start[0] < 0 || limit[0] < start[0] || limit[0] - start[0] > kLongestRange) return false;
  Integers values(limit[0] - start[0]);
  for (int64_t& value : values) value = start[0]++;
  return call.Write(0, call.meta(0).dtype, ShapeOf(values.size()), values);
}

constexpr NamedKernel kKernels[] = {{"shapes", Shapes}, {"size", Size}, {"prod", Prod}, {"range", Range}};

}  // namespace

std::span<const NamedKernel> ShapeKernels() { return kKernels; }

}  // namespace tfrt::direct
