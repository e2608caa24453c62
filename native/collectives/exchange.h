// One replica's part in one collective.
//
// It goes in steps. In each, every member fills one of its two chunks, publishes that, waits for the others and reads
// theirs. When a member has seen all others publish a step, they have finished reading the step before, whose chunk it
// may then fill again. The first step waits for every replica of the pod, so that any disagreement is seen by all.
#pragma once

#include "collectives/collective.h"
#include "collectives/segment.h"

namespace tfrt {

class Replica;

class Exchange {
 public:
  Exchange(Replica& replica, Ref<const Collective> collective, Value input, Ref<Tensor> output);

  // Whether it takes one step, and so cannot wait once all have arrived.
  bool IsShort() const { return !is_scattered_ && op_->block_bytes <= stride_; }
  void Begin();
  bool HaveAllArrived() const;
  // Begins if need be, and gives the output or the error.
  Value Finish();

  const std::string& name() const { return op_->name; }
  uint64_t number = 0;
  uint32_t failures = 0;

 private:
  void Send(size_t offset);
  void Receive(size_t offset);
  void Combine(size_t offset, size_t start, size_t bytes);
  void ScatterReduce(size_t offset, Ref<Error>& error);
  Ref<Error> Disagreement();
  void Publish();
  Ref<Error> Await(bool whole_pod);

  uint64_t Target() const { return number << 24 | step_; }
  const Announcement& AnnouncementOf(uint32_t replica) const;
  const std::byte* ChunkOf(uint32_t replica) const;
  std::byte* NextChunk();
  size_t BytesAt(size_t offset) const { return std::min(stride_, op_->block_bytes - offset); }
  const std::byte* input() const { return input_.As<Tensor>()->buffer->data(); }
  std::byte* output() const { return output_->buffer->data(); }

  Replica& replica_;
  Segment& segment_;
  const Ref<const Collective> op_;
  const Value input_;
  const Ref<Tensor> output_;
  SmallVector<uint32_t, 16> members_;
  uint32_t position_;    // ours among them
  int64_t source_ = -1;  // the one replica that we copy from, if any
  bool is_source_;
  bool is_scattered_;  // each member reduces a share, and then all gather the shares
  size_t stride_;      // how much of a block one round moves
  uint64_t step_ = 0;
};

}  // namespace tfrt
