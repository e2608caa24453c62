// What the runtime keeps for each thread.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace tfrt {

struct Waiter;

struct ThreadState {
  static ThreadState& Current();
  ThreadState();
  ~ThreadState();

  bool StackIsLow() const { return reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) < stack_floor; }

  // Small blocks, recycled by size. A block may be returned on any thread.
  void* TakeBlock(size_t bytes);
  void ReturnBlock(void* block, size_t bytes);

  // Compute workers never block and never enter Python.
  bool is_compute_worker = false;
  const void* pool = nullptr;
  uint32_t worker_index = 0;

  // The trampoline that bounds how deeply waiters nest.
  uint32_t waiter_depth = 0;
  Waiter* deferred_waiters = nullptr;

  // Ready kernels of other streams. Nested executors use it as a stack.
  std::vector<uint32_t> outside_kernels;
  uint32_t calls_since_poll = 0;

 private:
  static constexpr size_t kBlockStep = 128, kBlockClasses = 32, kBlocksKept = 256;
  struct FreeList {
    void* head = nullptr;
    size_t size = 0;
  };

  uintptr_t stack_floor;
  FreeList free_lists_[kBlockClasses];
};

inline void* ThreadState::TakeBlock(size_t bytes) {
  const size_t size_class = bytes / kBlockStep;
  if (size_class < kBlockClasses && free_lists_[size_class].head) {
    FreeList& list = free_lists_[size_class];
    void* block = list.head;
    list.head = *static_cast<void**>(block);
    --list.size;
    return block;
  }
  return ::operator new((size_class + 1) * kBlockStep);
}

inline void ThreadState::ReturnBlock(void* block, size_t bytes) {
  const size_t size_class = bytes / kBlockStep;
  if (size_class >= kBlockClasses || free_lists_[size_class].size == kBlocksKept) return ::operator delete(block);
  FreeList& list = free_lists_[size_class];
  *static_cast<void**>(block) = list.head;
  list.head = block;
  ++list.size;
}

}  // namespace tfrt
