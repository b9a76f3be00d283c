// A block adds the residual to a batch of rows and normalizes them, wherever their sums come from.
// The order of its additions is the one that memory/norm.h lays down.
#pragma once

#include "tl/cuda/device/any_vector.h"
#include "tl/cuda/device/floats.h"

namespace tutti::cuda_tl {

static_assert(kCellBytes == kRowBytes);

// In a piece. With one, a row of 8 KiB would leave the header no warp. More are for the local
// step's longest rows, since they spill registers.
inline constexpr uint32_t kNormCells = 2;
inline constexpr uint32_t kMaxNormCells = 4;

// For the batch that begins at row `first`. `Values` is the Piece that NormArgs describes, and
// `Index` holds any place in the buffers. `sums(row, at, bytes)` gives one thread the collective's
// result.
template <class T, class Values, class Index, class Sums>
class Normalizer {
 public:
  TUTTI_DEVICE Normalizer(const NormArgs& norm, Index first, Sums sums)
      : norm_(norm), first_(first), sums_(sums) {}

  // For all threads. It has barriers, but the caller needs another before the next batch.
  TUTTI_DEVICE void run() { Values::kAny ? run_in_two_passes() : run_in_rounds(); }

 private:
  using Wide = Floats<T>;
  using Math = NormMath<T>;
  static constexpr uint32_t kCells = Values::kCells;

  // A thread's first vector in a piece.
  struct Lane {
    Index row;
    uint32_t column;  // in bytes
    uint32_t bytes;   // from there to the row's end; 0 where it has none
    Index at;         // in the whole buffers
  };

  TUTTI_DEVICE uint32_t rows() const {
    return std::min<Index>(static_cast<Index>(norm_.rows) - first_, norm_.batch_rows);
  }
  TUTTI_DEVICE static uint32_t warp() { return thread_index() / kLanes; }

  // A round's rows stay in registers. Rounds take two sets of totals in turn.
  TUTTI_DEVICE void run_in_rounds() {
    const uint32_t own_row = norm_.by_row_pieces.into(warp());
    uint32_t totals_row = own_row;
    TUTTI_NO_UNROLL
    for (uint32_t first = 0; first < rows(); first += norm_.round_rows) {
      const bool has_row = own_row < norm_.round_rows && first + own_row < rows();
      kept_ = weights_ = {};  // or the last round's would be kept for a warp with no row
      if (has_row) {
        find(first + own_row, warp() - own_row * norm_.row_pieces, totals_row);
        add_residual();
      }
      sync_block();
      if (has_row) write_output();
      totals_row = totals_row == own_row ? own_row + norm_.round_rows : own_row;
    }
  }

  // For any row and alignment. The cell that a warp has come to last is still in its registers, so
  // it goes back from that.
  TUTTI_DEVICE void run_in_two_passes() {
    const uint32_t warps = block_threads() / kLanes;
    const uint32_t cells = rows() * norm_.row_cells;
    const auto find_cell = [&](uint32_t cell) {
      const uint32_t row = small_quotient(cell, static_cast<int>(norm_.row_cells));
      find(row, cell - row * norm_.row_cells, row);
    };
    uint32_t cell = warp();
    TUTTI_NO_UNROLL
    for (; cell < cells; cell += warps) {
      find_cell(cell);
      add_residual();
    }
    sync_block();
    if (warp() >= cells) return;
    TUTTI_NO_UNROLL
    for (cell -= warps;;) {
      write_output();
      if (cell < warps) return;
      find_cell(cell -= warps);
      kept_ = Values::template load<Space::user>(norm_.new_residual + lane_.at, lane_.bytes);
      load_factors();
    }
  }

  TUTTI_DEVICE void find(uint32_t row, uint32_t piece, uint32_t totals_row) {
    const uint32_t column = piece * kCells * kCellBytes + thread_index() % kLanes * kVectorBytes;
    lane_ = {first_ + row, column, kept(column < norm_.row_bytes ? norm_.row_bytes - column : 0),
             (first_ + row) * norm_.row_bytes + column};
    first_total_ = totals_row * norm_.row_cells;
  }

  // For each cell of the lane's row.
  TUTTI_DEVICE RowTotals& total(uint32_t cell) const {
    return shared<RowTotals[NormArgs::kMaxCells]>()[first_total_ + cell];
  }

  template <Space kSpace>
  TUTTI_DEVICE Values load_or(float absent, const std::byte* buffer, size_t at) const {
    return Values::template load<kSpace>(advanced(buffer, at), buffer ? lane_.bytes : 0,
                                         Wide::filled_with(absent).rounded());
  }
  TUTTI_DEVICE void load_factors() {
    weights_ = load_or<Space::constant>(Math::kNoWeight, norm_.weight, lane_.column);
    scale_ = norm_.scale ? *norm_.scale : 1;
  }

  // This and what follows are for a whole warp. Where the registers allow it, all its loads are in
  // flight before it waits for the sums.
  TUTTI_DEVICE void add_residual() {
    const Values residuals = load_or<Space::user>(Math::kNoResidual, norm_.residual, lane_.at);
    if (kCells < kMaxNormCells) load_factors();
    kept_ = sums_(lane_.row, lane_.at, lane_.bytes);
    TUTTI_UNROLL
    for (uint32_t i = 0; i < kCells; ++i)
      kept_.each[i] = Wide::rounded_sum(kept_.each[i], residuals.each[i]);
    if (kCells == kMaxNormCells) load_factors();
    kept_.template store<Space::scratch>(norm_.new_residual + lane_.at, lane_.bytes);

    const float squares = add_squares();
    const float peak = norm_.row_scales ? find_peak() : 0;
    const uint32_t cell = lane_.column / kCellBytes + thread_index() % kLanes / (kLanes / kCells);
    if (thread_index() % (kLanes / kCells) == 0 && cell < norm_.row_cells)
      total(cell) = {squares, peak};
  }

  // Leaves each cell's sum in its share of the lanes. While there are several cells, each step of
  // their trees hands half of them to the other lane, so that one shuffle serves two.
  TUTTI_DEVICE float add_squares() const {
    float sums[kCells];
    TUTTI_UNROLL
    for (uint32_t i = 0; i < kCells; ++i) {
      const Wide squares = Wide::of(kept_.each[i]) * Wide::of(kept_.each[i]);
      sums[i] = squares.each[0];
      TUTTI_UNROLL
      for (int j = 1; j < Wide::kCount; ++j) sums[i] += squares.each[j];
    }
    uint32_t half = kLanes / 2;
    TUTTI_UNROLL
    for (uint32_t left = kCells / 2; left > 0; left /= 2, half /= 2) {
      const bool is_upper = (thread_index() & half) != 0;
      TUTTI_UNROLL
      for (uint32_t i = 0; i < left; ++i) {
        const float given = is_upper ? sums[i] : sums[left + i];
        sums[i] = (is_upper ? sums[left + i] : sums[i]) + from_lane(thread_index() ^ half, given);
      }
    }
    return add_lanes(sums[0], kLanes / kCells);
  }

  // Over each run of `lanes`.
  TUTTI_DEVICE static float add_lanes(float own, uint32_t lanes) {
    TUTTI_UNROLL
    for (uint32_t half = lanes / 2; half > 0; half /= 2)
      own += from_lane(thread_index() ^ half, own);
    return own;
  }

  TUTTI_DEVICE float find_peak() const {
    RowTotals own;
    TUTTI_UNROLL
    for (uint32_t i = 0; i < kCells; ++i) {
      const Wide weighed = Wide::of(kept_.each[i]) * Wide::of(weights_.each[i]);
      TUTTI_UNROLL
      for (const float each : weighed.each) own.raise(fabsf(each));
    }
    return peak_of_lanes(own);
  }
  TUTTI_DEVICE static float peak_of_lanes(RowTotals own) {
    TUTTI_NO_UNROLL
    for (uint32_t half = kLanes / 2; half > 0; half /= 2)
      own.raise(from_lane(thread_index() ^ half, own.peak));
    return own.peak;
  }

  // Each warp works them out for itself, which saves a barrier.
  TUTTI_DEVICE RowFactors find_factors() const {
    RowTotals row;
    TUTTI_NO_UNROLL
    for (uint32_t cell = thread_index() % kLanes; cell < norm_.row_cells; cell += kLanes)
      row.add(total(cell));
    row.squares = add_lanes(row.squares, kLanes);
    if (norm_.row_scales) row.peak = peak_of_lanes(row);
    float scale = scale_;
    const RowFactors factors = Math::factors(norm_, row, scale);
    if (norm_.row_scales && lane_.column == 0) norm_.row_scales[lane_.row] = scale;
    return factors;
  }

  TUTTI_DEVICE void write_output() {
    const RowFactors factors = find_factors();
    TUTTI_UNROLL
    for (uint32_t i = 0; i < kCells; ++i) {
      kept_.each[i] =
          (Wide::of(kept_.each[i]) * Wide::of(weights_.each[i]) * factors.inverse_rms).rounded();
    }
    if (!norm_.quantizes())
      return kept_.template store<Space::user>(norm_.output + lane_.at, lane_.bytes);

    Values::for_each(lane_.bytes, [&](uint32_t i) {
      using Word = std::conditional_t<Wide::kCount == 8, uint64_t, uint32_t>;
      const Wide scaled = Wide::of(kept_.each[i]) * factors.inverse_scale;
      const auto narrow = std::bit_cast<Word>(scaled.template rounded_to<Float8E4M3>());
      std::byte* const to = norm_.output + lane_.at / sizeof(T) + i * (kCellBytes / sizeof(T));
      if (!Values::kAny || (lane_.bytes >= kVectorBytes && offset_in(sizeof(Word), to) == 0)) {
        *reinterpret_cast<Word*>(to) = narrow;
      } else {
        store_bytes(narrow, to, least(Wide::kCount, lane_.bytes / sizeof(T)));
      }
    });
  }

  const NormArgs& norm_;
  const Index first_;
  const Sums sums_;
  Lane lane_{};
  uint32_t first_total_ = 0;
  Values kept_{};
  Values weights_{};
  float scale_ = 1;
};

template <class T, class Values, class Index, class Sums>
TUTTI_DEVICE void normalize(const NormArgs& norm, Index first, Sums sums) {
  Normalizer<T, Values, Index, Sums>(norm, first, sums).run();
}

}  // namespace tutti::cuda_tl
