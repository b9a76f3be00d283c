// Which registrations each rank has ended by itself, in a page that the ranks share. A peer's
// buffer may be unmapped once its flag is set: no kernel touches a buffer that its owner's call
// does not name, and that call lasts until all are done with it.
#pragma once

#include <atomic>

#include "core/transport/team_view.h"
#include "support/os.h"
#include "tl/cuda/window.h"

namespace tutti::cuda_tl {

class LocalEnds {
 public:
  // Collective. It does nothing a second time.
  Task open(const TeamView& team) {
    constexpr std::string_view kStep = "the registrations' flags";
    if (page_) co_return;
    const bool creates = team.info.rank == 0;
    const OobMessage mine = attempt(
        [&] { return OobMessage{.descriptor = creates ? create_segment(kBytes) : Descriptor()}; });
    std::vector<OobMessage> all;
    co_await team.oob.gather(kStep, mine, all);
    Mapping page;
    const OobMessage mapped = attempt(
        [&] { page = map_segment((creates ? mine : all[0]).received_descriptor(), kBytes); });
    co_await team.oob.agree(kStep, mapped);
    page_ = std::move(page);
  }

  // Only that rank writes it.
  std::atomic_ref<bool> flag(int rank, size_t index) const {
    return std::atomic_ref(reinterpret_cast<bool*>(page_.get())[index * kMaxGpuRanks + rank]);
  }

 private:
  static constexpr size_t kBytes = size_t{kMaxRegistrations} * kMaxGpuRanks;

  Mapping page_;
};

}  // namespace tutti::cuda_tl
