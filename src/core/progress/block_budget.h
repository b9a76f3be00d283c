// Keeps the kernels of all of a rank's teams within its part of the GPU.
//
// They wait for peers while they hold SMs. If they filled the GPU, a kernel that they are waiting
// for might never start. So each launch leases its blocks, and gets fewer as the GPU fills.
//
// On a shared GPU the program's own kernels on a late rank have to start too. So the blocks that
// are ungated, and may wait for a rank that has yet to reach the call, have a smaller budget.
#pragma once

#include <memory>
#include <vector>

#include "core/progress/completion_event.h"
#include "support/lock.h"

namespace tutti {

class BlockBudget {
 public:
  // The process's one for that GPU. Ranks that are threads on one GPU each have a `placement`.
  static std::shared_ptr<BlockBudget> of(int ordinal, int placement);

  // Launches on one stream, or behind one `end`, run one after another and so need one lease.
  struct Claim {
    const std::shared_ptr<CompletionEvent>& end;  // unless it is captured, an Issuing lives on it
    uint64_t stream;                              // its id
    uint64_t green;                               // as in StreamInfo
    bool captured;  // then the lease lasts as long as another holds `end`
    int capacity;   // the rank's blocks in that context
    int wanted;
    bool ungated = false;  // it is for the smaller budget, of which it may take all
  };
  // How many blocks may be resident, at most `wanted`. 0 where all are taken; a captured launch
  // gets at least 1.
  int lease(const Claim& claim);

  // Runs `launch`, which takes one block, behind all others that came here for want of a lease.
  template <class Launch>
  void in_last_block(Gpu& gpu, tutti_stream_t stream, Launch launch) {
    const std::scoped_lock lock(last_block_mutex_);
    if (last_block_) {
      last_block_->make_wait(stream);
    } else {
      last_block_ = gpu.event();
    }
    launch();
    last_block_->record(stream);
  }

 private:
  struct Lease {
    std::shared_ptr<CompletionEvent> end;
    uint64_t stream;
    uint64_t green;
    bool ungated;
    int blocks;
    bool replayed;

    bool competes_with(const Claim& claim) const {
      return green == claim.green && ungated == claim.ungated;
    }
  };

  Lease* reusable_for(const Claim& claim);
  int room_for(const Claim& claim, const Lease* own) const;
  void drop_ended();

  Lock mutex_;
  std::vector<Lease> leases_;
  Lock last_block_mutex_;
  std::unique_ptr<Event> last_block_;
};

}  // namespace tutti
