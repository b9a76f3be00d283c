// The buffers that a rank has registered with its team, and whether a call can use them without a
// copy. It changes only while no call is under way.
#pragma once

#include <optional>
#include <vector>

#include "tl/cuda/kernel_args.h"

namespace tutti::cuda_tl {

// A buffer's index is the same on all ranks, and is its place in LocalState::shifts.
class Registry {
 public:
  // The one that `add` will give. At kMaxRegistrations there is no room.
  size_t next_index() const;
  void add(Extent buffer);
  // No call uses it from now on, but its index stays taken.
  void retire(size_t index) { buffers_[index] = Extent{}; }
  void remove(size_t index) { buffers_[index].reset(); }

  // For a planned call of `rank`: sets `args.registered`, and the buffers' indices.
  void look_up(int rank, const Exchange& exchange, KernelArgs& args) const;

 private:
  // -1 where no registered buffer holds it.
  int find(Extent part) const;

  std::vector<std::optional<Extent>> buffers_;
};

}  // namespace tutti::cuda_tl
