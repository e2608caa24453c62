#include "host/blocking_pool.h"

#include <system_error>

namespace tfrt {

bool BlockingPool::Submit(Task task, bool urgent) {
  std::lock_guard guard(mutex_);
  if (stopping_) return false;
  for (std::thread& thread : retired_) thread.join();
  retired_.clear();
  if (idle_ <= tasks_.size() && (urgent || running_.size() < limit_)) {
    const auto self = running_.emplace(running_.end());
    try {
      *self = std::thread(&BlockingPool::Work, this, self);
    } catch (const std::system_error&) {
      running_.erase(self);
      if (urgent || running_.empty()) return false;
    }
  }
  urgent ? tasks_.push_front(task) : tasks_.push_back(task);
  wake_.notify_one();
  return true;
}

void BlockingPool::Work(Threads::iterator self) {
  std::unique_lock lock(mutex_);
  while (true) {
    ++idle_;
    wake_.wait_for(lock, std::chrono::seconds(1), [this] { return stopping_ || !tasks_.empty(); });
    --idle_;
    if (tasks_.empty()) break;
    const Task task = tasks_.front();
    tasks_.pop_front();
    lock.unlock();
    task();
    after_task_();
    lock.lock();
  }
  retired_.splice(retired_.end(), running_, self);
  retired_one_.notify_all();
}

void BlockingPool::Shutdown() {
  std::unique_lock lock(mutex_);
  stopping_ = true;
  wake_.notify_all();
  retired_one_.wait(lock, [this] { return running_.empty(); });
  for (std::thread& thread : retired_) thread.join();
  retired_.clear();
}

}  // namespace tfrt
