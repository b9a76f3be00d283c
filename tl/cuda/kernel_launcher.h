// Loads and launches the kernels. Those that wait for each other have to fit on the GPU together,
// so it also sizes and leases their grids. Any thread may launch.
#pragma once

#include <atomic>
#include <map>

#include "core/progress/block_budget.h"
#include "core/transport/transport.h"
#include "memory/cuda_driver.h"
#include "tl/cuda/kernel_args.h"

namespace tutti::cuda_tl {

class KernelLauncher {
 public:
  KernelLauncher(const TeamView& team, const PrimaryContext& context)
      : team_(team), context_(context) {}

  // Before any launch, and never on two threads at once. `gpus` has this rank, and at least
  // `ranks_on_gpu` share its GPU. Gives what it may have in a grid.
  Room load(const GpuLayout& gpus, int ranks_on_gpu);

  // For a launch in `context`: how many of the blocks `wanted` may be resident, as
  // BlockBudget::lease.
  int lease(const std::shared_ptr<CompletionEvent>& end, const StreamInfo& context, bool captured,
            int wanted) const;
  // The same for blocks that may wait for a rank which has yet to reach the call. At least 1.
  int lease_ungated(const std::shared_ptr<CompletionEvent>& end, const StreamInfo& context,
                    bool captured, int wanted) const;
  // Whether a collective of so many resident `blocks` has to go behind a gate. If not, they are
  // leased as ungated.
  bool needs_gate(const Launch& launch, int blocks) const;
  // Runs `launches`, of one block each, where that gave none. A GPU of the rank's own just queues
  // them, but on a shared one they would take the room of a late peer.
  template <class Launches>
  void without_lease(tutti_stream_t stream, Launches launches) const {
    if (sharers_ == 1 || is_thread_) return launches();
    budget_->in_last_block(team_.device.gpu(), stream, launches);
  }

  // For a kernel that begins with Block::begin.
  void launch(const void* kernel, Grid grid, void** arguments, tutti_stream_t stream) const;

 private:
  int max_ungated(const StreamInfo& context = {}) const;

  const TeamView& team_;
  const PrimaryContext& context_;
  // From the first load.
  std::shared_ptr<BlockBudget> budget_;
  bool under_mps_ = false;
  bool is_thread_ = false;  // another rank of its process is on this GPU
  std::map<const void*, CUfunction> functions_;
  int sms_ = 0;
  bool has_domains_ = false;      // of memory synchronization
  int on_one_sm_ = kMaxBlocks;    // blocks of the kernel that fits least
  std::atomic<int> sharers_ = 1;  // a pair's set-up loads while other pairs launch
};

}  // namespace tutti::cuda_tl
