#include "host/allocator.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <mutex>

namespace tfrt {

void* Allocator::Allocate(size_t size, size_t alignment) {
  void* pointer = nullptr;
  if (posix_memalign(&pointer, std::max(alignment, sizeof(void*)), std::max<size_t>(size, 1))) return nullptr;
  bytes_allocated.fetch_add(size, std::memory_order_relaxed);
#ifdef MADV_HUGEPAGE
  // Arenas and packed weights are streamed through, which is mostly TLB misses on small pages.
  constexpr uintptr_t kHugePage = 2 << 20, kPage = 4096;
  if (size >= kHugePage) {
    const uintptr_t start = reinterpret_cast<uintptr_t>(pointer) & ~(kPage - 1);
    madvise(reinterpret_cast<void*>(start), size, MADV_HUGEPAGE);
  }
#endif
  return pointer;
}

void Allocator::Deallocate(void* pointer, size_t size) {
  bytes_freed.fetch_add(size, std::memory_order_relaxed);
  std::free(pointer);
}

void* ProfiledAllocator::Allocate(size_t size, size_t alignment) {
  void* pointer = Allocator::Allocate(size, alignment);
  if (!pointer) return nullptr;
  std::lock_guard guard(lock_);
  ++profile_.total_allocations;
  profile_.max_allocations = std::max(profile_.max_allocations, ++profile_.allocations);
  profile_.max_bytes = std::max(profile_.max_bytes, profile_.bytes += size);
  return pointer;
}

void ProfiledAllocator::Deallocate(void* pointer, size_t size) {
  Allocator::Deallocate(pointer, size);
  std::lock_guard guard(lock_);
  --profile_.allocations;
  profile_.bytes -= size;
}

ProfiledAllocator::Profile ProfiledAllocator::profile() {
  std::lock_guard guard(lock_);
  return profile_;
}

void* BudgetAllocator::Allocate(size_t size, size_t alignment) {
  if (size > kLargestUncounted) {
    std::lock_guard guard(lock_);
    if (size > budget_ - used_) {
      std::fprintf(stderr, "Attempted to allocate %zu bytes. Only %zu of %zu are free.\n", size, budget_ - used_,
                   budget_);
      return nullptr;
    }
    used_ += size;
    std::fprintf(stderr, "Allocating %zu bytes\n", size);
  }
  return Allocator::Allocate(size, alignment);
}

void BudgetAllocator::Deallocate(void* pointer, size_t size) {
  Allocator::Deallocate(pointer, size);
  std::lock_guard guard(lock_);
  if (size > kLargestUncounted) used_ -= size;
}

}  // namespace tfrt
