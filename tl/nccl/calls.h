// An Exchange as NCCL's calls.
#pragma once

#include <memory>
#include <vector>

#include "tl/nccl/communicator.h"

namespace tutti::nccl {

inline constexpr EnumSet kNative =
    kReductions | set_of(TUTTI_ALLGATHER, TUTTI_ALLGATHERV, TUTTI_BARRIER, TUTTI_BCAST);
inline constexpr EnumSet kPairwise = kAllCollectives & ~kReductions & ~set_of(TUTTI_BARRIER);

// NCCL lacks the rest, or gives other results than docs/guide/collectives.md promises: its min and
// max of floats drop a NaN, its average of integers wraps, it rounds fp8 at every step, and it
// rounds a scale to the type of the data.
inline constexpr ReduceSet kReduces = ReduceSet::of([](tutti_type_t type) -> EnumSet {
  if (type == TUTTI_INT16 || type == TUTTI_UINT16 || type > TUTTI_FLOAT64) return 0;
  const EnumSet common = set_of(TUTTI_SUM, TUTTI_PROD);
  if (is_integer(type)) return common | set_of(TUTTI_MIN, TUTTI_MAX);
  return common | set_of(TUTTI_AVG) | (type >= TUTTI_FLOAT32 ? set_of(TUTTI_SCALED_SUM) : 0);
});

// Device memory for data that NCCL cannot take where it lies. A team's calls use it in turn.
class Scratch {
 public:
  explicit Scratch(const TeamView& team) : team_(team) {}

  Gpu& gpu() const { return team_.device.gpu(); }
  std::byte* reserve(size_t bytes);

 private:
  const TeamView& team_;
  std::vector<std::shared_ptr<void>> blocks_;  // outgrown ones stay, as graphs may use them
  size_t bytes_ = 0;
};

// By NCCL's own collectives, and by its sends and receives.
struct Method {
  void (*queue)(const Handle&, const Exchange&, Scratch&, tutti_stream_t);
  WarmUp warm_up;
};
extern const Method kByCollectives;
extern const Method kByMessages;

}  // namespace tutti::nccl
