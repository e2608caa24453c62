#include "cpu/primitive.h"

#include <cstdio>
#include <vector>

#include "host/work_queue.h"

namespace tfrt::cpu {

extern const InstructionSet baseline_set, avx2_set, avx512_set;

void RunLoop(const Threads& threads, int64_t count, void (*body)(const void*, int64_t), const void* context) {
  if (count <= 1 || threads.width <= 1) {
    for (int64_t index = 0; index < count; ++index) body(context, index);
    return;
  }
  threads.queue->ParallelFor(count, count < threads.width ? count : threads.width, body, context);
}

int ClaimSlot(uint64_t& taken, int count) {
  thread_local int last = 0;
  for (int slot = last % count;; slot = (slot + 1) % count) {
    if (!(__atomic_fetch_or(&taken, uint64_t{1} << slot, __ATOMIC_ACQUIRE) >> slot & 1)) return last = slot;
  }
}

void Fail(void* failure, const char* format, long long a, long long b, long long c) {
  auto& found = *static_cast<Failure*>(failure);
  found.code = 3;
  std::snprintf(found.message, sizeof found.message, format, a, b, c);
}

const InstructionSet* const* SupportedInstructionSets() {
  static const std::vector<const InstructionSet*> sets = [] {
    std::vector<const InstructionSet*> found = {&baseline_set};
#if defined(__x86_64__)
    const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                        __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw");
    if (avx2) found.push_back(&avx2_set);
    if (avx2 && (avx512 || TFRT_EMULATE_AVX512)) found.push_back(&avx512_set);
#endif
    found.push_back(nullptr);
    return found;
  }();
  return sets.data();
}

}  // namespace tfrt::cpu
