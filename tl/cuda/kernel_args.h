// What a collective's kernel is told about one call. plan.h fills it in.
#pragma once

#include "core/ops/exchange.h"
#include "memory/norm.h"
#include "tl/cuda/window.h"

namespace tutti::cuda_tl {

inline constexpr EnumSet kUneven = kOpenEnded | set_of(TUTTI_ALLGATHERV, TUTTI_REDUCE_SCATTERV);
// Those in which a rank sends all its receivers the same.
inline constexpr EnumSet kOneInput =
    kOneVector | set_of(TUTTI_ALLGATHER, TUTTI_ALLGATHERV, TUTTI_GATHER, TUTTI_GATHERV);

struct Grid {
  uint32_t blocks;
  uint32_t threads;
};

// The most blocks that a rank may have in a grid, and how many of those with no gate before it.
struct Room {
  int blocks;
  int ungated = kMaxGrid;
};

// A user's buffer. Rank p's extent begins p strides into it, and ends with it at the latest.
struct Buffer : Extent {
  size_t stride;
};

struct Extents {
  Extent sends[kMaxGpuRanks];
  Extent receives[kMaxGpuRanks];
};

// A v-collective's extents have no stride, so its kernel takes this as a third parameter.
struct Tables {
  Extents extents;
  DeviceCounts send_counts;
  DeviceCounts receive_counts;
  size_t element_bytes;
};

// The third parameter of a kernel with a norm. A block normalizes a batch of rows at a time.
struct NormArgs : Norm {
  static constexpr uint32_t kMaxCells = 1024;  // in a batch

  uint32_t row_cells = divide_up(row_bytes, kCellBytes);
  uint32_t batch_rows = 0;

  // In aligned buffers a warp takes a piece, which is some adjacent cells of a row. A round is as
  // many whole rows as the block has warps for.
  uint32_t piece_cells = 1;  // which is for any buffers
  uint32_t row_pieces = 0;
  SmallDivisor by_row_pieces{};
  uint32_t round_rows = 0;

  constexpr bool in_pieces() const { return piece_cells > 1; }
};

inline constexpr size_t kMaxVariants = 6;

// In place of an algorithm's kernel, where its plan chooses among several.
template <class... Kernels>
struct OneOf {
  static constexpr bool kOnlySums = true;
  static constexpr size_t kVariants = sizeof...(Kernels);
  static_assert(kVariants <= kMaxVariants);

  // Gives `visit(kernel)`.
  template <class Visit>
  static const void* pick(size_t variant, Visit visit) {
    return std::array{visit(Kernels{})...}[variant % kVariants];
  }
};

// What an algorithm does with its peers' buffers, where they are registered.
enum class ZeroCopy : uint8_t { never, reads_inputs, writes_outputs, both };

// Block b takes chunks b, b + blocks, ... of every extent.
struct KernelArgs {
  size_t longest;  // extent; in an open-ended call, only of this rank's
  uint32_t chunk;
  float timeout;
  Signature signature;  // its `protocol` is 1 + the algorithm's row
  uint64_t ticket;      // to tell the host at the end; 0 for none
  Buffer input;
  Buffer output;

  uint64_t number;  // the call's, for reports; see DeviceStatus::kReplayed
  double scale;

  // A rank with too little room on its GPU launches the grid in waves, one after another. The
  // lowest block that has yet to end is then running on every rank, whatever their waves.
  uint8_t blocks;
  uint8_t first_block;  // of this wave
  bool last_wave;

  // The one rank that has an extent in each buffer; -1 where all have.
  int8_t only_send;
  int8_t only_receive;
  int8_t spared = kMaxGpuRanks;  // a rank that has no extent and takes no stride in either buffer
  bool open_ended;   // no rank knows the others' sizes, so they go on while any has more
  bool one_input;    // a rank sends all peers the same, so it may stage that once
  bool keeps_own;    // the rank's extent for itself is not staged
  bool pushes;       // a chunk is staged in its receiver's window, not its sender's
  bool polls_abort;  // it reads the abort word before its first store
  uint8_t variant;   // where an algorithm has several kernels; ranks may differ in it

  // For dense packets.
  uint8_t header_blocks;  // 1 where block 0 has no chunk
  bool admits_early;      // there are SMs for the stream's next kernel beside this one
  bool overwrites_input;  // with a norm's new residual
  bool in_rounds;         // for a kernel with a norm
  bool widens;            // `input.data` has the 16-bit floats that the signature's fusion names
  uint8_t row_padding;    // after each row of a norm, so that the next begins a packet

  ZeroCopy zero_copy;
  bool registered;  // this rank's buffers allow it, and have these places in LocalState::shifts
  uint8_t input_registration;
  uint8_t output_registration;
};

}  // namespace tutti::cuda_tl
