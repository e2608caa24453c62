#include "host/trace.h"

#include <chrono>
#include <mutex>
#include <utility>

#include "host/spin_lock.h"

namespace tfrt::trace {
namespace {

constexpr size_t kMaxEvents = 1 << 22;
SpinLock lock;
std::vector<Event>& events = *new std::vector<Event>;
uint64_t dropped = 0;
std::atomic<uint32_t> thread_count{0};

}  // namespace

std::atomic<int> level{0};

void Record(bool begins, std::string name) {
  thread_local const uint32_t thread = thread_count++;
  thread_local uint32_t dropped_depth = 0;  // a scope is dropped whole or not at all
  const std::chrono::nanoseconds now = std::chrono::steady_clock::now().time_since_epoch();
  std::lock_guard guard(lock);
  if (dropped_depth || (begins && events.size() >= kMaxEvents)) {
    begins ? ++dropped_depth : --dropped_depth;
    dropped += begins;
    return;
  }
  events.push_back({begins, std::move(name), thread, now.count()});
}

std::pair<std::vector<Event>, uint64_t> Take() {
  std::lock_guard guard(lock);
  return {std::exchange(events, {}), std::exchange(dropped, 0)};
}

}  // namespace tfrt::trace
