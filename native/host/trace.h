// The process's record of scopes. Recording needs no GIL; Python takes the events later and gives them to a sink.
#pragma once

#include <atomic>
#include <string>
#include <vector>

namespace tfrt::trace {

constexpr int kDebugLevel = 3;
// 0 while tracing is off.
extern std::atomic<int> level;

struct Event {
  bool begins;  // otherwise it ends the thread's innermost scope
  std::string name;
  uint32_t thread;
  int64_t nanoseconds;
};

void Record(bool begins, std::string name);
// The events so far, and how many more there was no room for.
std::pair<std::vector<Event>, uint64_t> Take();

}  // namespace tfrt::trace
