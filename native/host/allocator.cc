#include "host/allocator.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <mutex>

namespace tfrt {

namespace {

// The system gives so large a block fresh pages each time, and clearing them takes longer than most ops do.
constexpr size_t kSmallestKept = 32 << 20, kLargestKept = 129 << 20;

struct {
  SpinLock lock;
  std::pair<void*, size_t> blocks[2];
} kept;

void* TakeKept(size_t size) {
  std::lock_guard guard(kept.lock);
  for (auto& block : kept.blocks) {
    if (block.second == size) return std::exchange(block, {}).first;
  }
  return nullptr;
}

// Returns the block that makes room for it, if any.
void* Keep(void* block, size_t size) {
  std::lock_guard guard(kept.lock);
  if (!kept.blocks[0].first) return std::exchange(kept.blocks[0], {block, size}).first;
  return std::exchange(kept.blocks[1], std::exchange(kept.blocks[0], {block, size})).first;
}

}  // namespace

// Not posix_memalign, whose leftovers keep glibc from reusing the blocks that another thread frees.
void* Allocator::Allocate(size_t size) {
  if (size > SIZE_MAX / 2) return nullptr;
  void* block = size >= kSmallestKept ? TakeKept(size) : nullptr;
  if (!block && !(block = std::malloc(size + kAlignment))) return nullptr;
  bytes_allocated.fetch_add(size, std::memory_order_relaxed);
  const uintptr_t address = (reinterpret_cast<uintptr_t>(block) + kAlignment) & ~(kAlignment - 1);
  reinterpret_cast<void**>(address)[-1] = block;
#ifdef MADV_HUGEPAGE
  // Arenas and packed weights are streamed through, which is mostly TLB misses on small pages.
  constexpr uintptr_t kHugePage = 2 << 20, kPage = 4096;
  if (size >= kHugePage) madvise(reinterpret_cast<void*>(address & ~(kPage - 1)), size, MADV_HUGEPAGE);
#endif
  return reinterpret_cast<void*>(address);
}

void Allocator::Deallocate(void* pointer, size_t size) {
  bytes_freed.fetch_add(size, std::memory_order_relaxed);
  void* block = static_cast<void**>(pointer)[-1];
  std::free(size >= kSmallestKept && size <= kLargestKept ? Keep(block, size) : block);
}

void Allocator::FreeKeptBlocks() {
  std::lock_guard guard(kept.lock);
  for (auto& block : kept.blocks) std::free(std::exchange(block, {}).first);
}

void* ProfiledAllocator::Allocate(size_t size) {
  void* pointer = Allocator::Allocate(size);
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

void* BudgetAllocator::Allocate(size_t size) {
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
  return Allocator::Allocate(size);
}

void BudgetAllocator::Deallocate(void* pointer, size_t size) {
  Allocator::Deallocate(pointer, size);
  std::lock_guard guard(lock_);
  if (size > kLargestUncounted) used_ -= size;
}

}  // namespace tfrt
