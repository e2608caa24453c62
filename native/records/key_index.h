// The keys of a lookup table. Each has a slot, which is its row in an array of values that the caller keeps.
#pragma once

#include <unordered_map>

#include "records/hash.h"

namespace tfrt::records {

// A number is keyed by its bytes. Changes need a lock; look-ups alone do not.
class KeyIndex {
 public:
  static constexpr int64_t kAbsent = -1;

  int64_t Find(Bytes key) const {
    const auto found = slots_.find(key);
    return found == slots_.end() ? kAbsent : found->second;
  }

  // The key's slot. A new key takes one that Remove freed, or else the next.
  int64_t Insert(Bytes key) {
    const auto [entry, is_new] = slots_.try_emplace(std::string(key), free_.empty() ? slots_.size() : free_.back());
    if (is_new && !free_.empty()) free_.pop_back();
    return entry->second;
  }

  void Remove(Bytes key) {
    if (const auto found = slots_.find(key); found != slots_.end()) {
      free_.push_back(found->second);
      slots_.erase(found);
    }
  }

  size_t size() const { return slots_.size(); }
  size_t slot_count() const { return slots_.size() + free_.size(); }
  const Integers& free_slots() const { return free_; }

 private:
  struct Hash {
    using is_transparent = void;
    size_t operator()(Bytes key) const { return Fingerprint64(key); }
  };

  std::unordered_map<std::string, int64_t, Hash, std::equal_to<>> slots_;
  Integers free_;
};

}  // namespace tfrt::records
