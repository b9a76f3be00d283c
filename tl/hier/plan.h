// A collective as steps within nodes and steps across them.
//
// There are as many rails as the smallest node has ranks, and rail j joins the j-th rank of every
// node, in the order of their NICs. A larger node's further ranks form further layers, whose blocks
// travel on the same rails.
#pragma once

#include <vector>

#include "core/ops/exchange.h"
#include "support/arithmetic.h"
#include "topo/layout.h"

namespace tutti::hier {

inline constexpr EnumSet kCollectives =
    set_of(TUTTI_ALLGATHER, TUTTI_ALLREDUCE, TUTTI_BARRIER, TUTTI_BCAST, TUTTI_REDUCE_SCATTER);
inline constexpr size_t kScratchBytes = 4 * kMiB;

// Each chunk of a call passes all three. The first and last are within its node.
enum class Phase { inward, across, outward };

class Plan {
 public:
  // `piece` is how much is worth sending over a rail at a time. `nics` has the place of each rank's
  // NIC on its node, or is empty.
  Plan(const TeamFacts& facts, int rank, size_t piece, std::span<const int> nics = {});

  const std::vector<int>& node() const { return nodes_[node_]; }
  std::vector<int> rail() const;  // empty for a rank that is on none
  // What the two have to run.
  EnumSet node_collectives() const;
  static EnumSet rail_collectives();
  // What a team can reduce, where those two can reduce these.
  static ReduceSet reductions_from(const ReduceSet& within, const ReduceSet& across);

  // `call` has to outlive its steps. Only a reduce_scatter uses `scratch`. It alternates between
  // the halves, so a chunk's inward stage follows the outward stage of the chunk two before it.
  void begin(const Exchange& call, std::byte* scratch);
  size_t chunks() const { return chunks_; }
  int steps(Phase phase) const;
  // False if this rank's node or rail has nothing to do in that step.
  bool describe(Phase phase, size_t chunk, int index, Exchange& step) const;

 private:
  // One layer of one node.
  struct Row {
    int node;
    int layer;
  };

  int owner(Row row, int rail) const;  // -1 where the row has no such rank
  Extent block(std::span<const Extent> blocks, Row row, int rail, size_t chunk) const;
  Extent part(Extent whole, size_t chunk) const { return whole.slice(chunk * chunk_, chunk_); }
  Extent share(Extent whole, size_t chunk, int rail) const;
  Extent slot(Row row, size_t chunk) const;

  template <class BlockOf>
  void allgather(Exchange& step, int own, Extent input, BlockOf block_of) const;
  template <class BlockOf>
  void reduce_scatter(Exchange& step, Phase phase, Extent output, BlockOf block_of) const;
  void bcast(Exchange& step, int own, int root, Extent input, Extent output) const;
  void sign(Exchange& step, tutti_collective_t collective, int root = 0) const;
  void add_reduction(Exchange& step, Phase phase) const;

  bool step_of_allgather(Phase phase, size_t chunk, int index, Exchange& step) const;
  bool step_of_allreduce(Phase phase, size_t chunk, Exchange& step) const;
  bool step_of_bcast(Phase phase, size_t chunk, Exchange& step) const;
  bool step_of_reduce_scatter(Phase phase, size_t chunk, int index, Exchange& step) const;

  std::vector<std::vector<int>> nodes_;
  std::vector<int> node_by_rank_;
  std::vector<Row> rows_;  // by layer and then by node
  int rank_;
  int node_;
  int local_ = 0;  // this rank's place in its node
  int rails_;
  size_t piece_;

  const Exchange* call_ = nullptr;
  std::byte* scratch_ = nullptr;
  size_t chunk_ = 0;
  size_t chunks_ = 0;
};

}  // namespace tutti::hier
