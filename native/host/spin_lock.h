// A lock for critical sections of a few instructions, which a forked child can always take.
#pragma once

#include <atomic>
#include <cstdint>
#include <thread>

namespace tfrt {

inline void CpuRelax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Spins at first, then gives way, in case the thread being waited for has lost its core.
class Backoff {
 public:
  void Pause() { ++spins_ < 2000 ? CpuRelax() : std::this_thread::yield(); }

 private:
  uint64_t spins_ = 0;
};

// Starts at 1 and grows in each forked child.
extern std::atomic<uint32_t> process_generation;

class SpinLock {
 public:
  void lock() {
    // A holder from an earlier generation is a thread that the fork did not copy.
    const uint32_t mine = process_generation.load(std::memory_order_relaxed);
    for (Backoff backoff; holder_.exchange(mine, std::memory_order_acquire) == mine;) backoff.Pause();
  }
  void unlock() { holder_.store(0, std::memory_order_release); }

 private:
  std::atomic<uint32_t> holder_{0};
};

}  // namespace tfrt
