// Sums floats by packets with no flag, which halves their bytes. An empty slot is zero, as for
// other packets, so the upper half of each 8 bytes travels inverted. Ones would then look empty.
// They are NaNs, whose payload no sum keeps, so their last bit is dropped.
//
// A small call's time is that of its instructions and of its round trips to L2. So the slots lie in
// the order of the vector, whatever the grid, and each shape of call has a kernel of its own.
#pragma once

#include "tl/cuda/device/reduce.h"
#include "tl/cuda/device/rounds.h"

namespace tutti::cuda_tl {

// Those that have kernels of their own.
inline constexpr ReduceSet kDenseReductions = ReduceSet::of([](tutti_type_t type) {
  return contains(kNormTypes, type) ? set_of(TUTTI_SUM, TUTTI_AVG) : 0;
});

// In one shot every rank sums the whole vector, and sends to itself as to any other, unless the
// team is a pair. In two, the ranks own its cells in turn, and send each other the sums.
enum class Shots { pair, one, two };

// Where the sums lie in a half of Window::packets.
inline constexpr uint32_t kSecondShot = kPacketHalfBytes - 2 * kMiB;

// A vector of floats, or as much of it as lies in `bytes`, from their 16-bit forms.
TUTTI_DEVICE Vector load_widened(const std::byte* from, uint32_t bytes, Fusion fusion) {
  const bool is_whole = bytes >= kVectorBytes && offset_in(8, from) == 0;
  const Vector narrow{
      is_whole ? *reinterpret_cast<const uint64_t*>(from) : load_bytes(from, bytes / 2), 0};
  const auto first_half = [](auto all) {
    return std::bit_cast<Vector>(Floats<float>::from([&](int i) { return all.each[i]; }));
  };
  if (fusion == Fusion::from_float16) return first_half(Floats<Float16>::of(narrow));
  return first_half(Floats<BFloat16>::of(narrow));
}

// The vector at `at` among rows that each have some `padding` behind them, and in `rows` have none.
TUTTI_DEVICE_CALL Vector load_padded(const std::byte* rows, uint32_t row_bytes, uint32_t padding,
                                     uint32_t at) {
  const uint32_t row = at / (row_bytes + padding);
  const uint32_t column = at - row * (row_bytes + padding);
  return load_any<Space::scratch>(rows + row * row_bytes + column, row_bytes - column);
}

// For a block's chunk of one round, of which a warp takes a Piece of `Values` at a time. `at` is
// where a lane's first vector of those lies in the round, and `bytes` are those from there on.
template <class T, Shots kShots, class Values, class Call, bool kMayWiden = false>
class DenseSum {
 public:
  static constexpr uint32_t kCells = Values::kCells;
  static_assert(Values::kAny || !kMayWiden);

  TUTTI_DEVICE DenseSum(Call& call, uint32_t base) : call_(call), base_(base) {}

  // These two are for all threads, and are no barriers. The second is for after the headers.
  TUTTI_DEVICE void send() const {
    if constexpr (kShots == Shots::one) {
      if (!call_.args.one_input) [[unlikely]]
        return scatter();
    }
    for_each_piece([&](uint32_t at, uint32_t bytes) {
      const Values values = input_for(kShots == Shots::pair ? 1 - rank() : 0, at, bytes);
      // Asked only now, so that both loads are in flight together.
      if (call_.abort.failed()) return;
      Packets* const at_peer = kShots == Shots::pair ? kept(slot(1 - rank(), at)) : nullptr;
      TUTTI_UNROLL
      for (uint32_t i = 0; i < kCells; ++i) {
        const Packets packets = encode(values.each[i]);
        if (i > 0 && i * kCellBytes >= bytes) continue;
        kShots == Shots::pair ? put(at_peer[i * kLanes], packets)
                              : send(at + i * kCellBytes, packets);
      }
    });
  }
  TUTTI_DEVICE void relay() const {
    if constexpr (kShots == Shots::two) {
      const uint32_t first = start_ / kCellBytes;
      const int turn = rank() - owner_of(start_) + (rank() < owner_of(start_) ? size() : 0);
      const uint32_t stride = size() * kCellBytes;
      TUTTI_NO_UNROLL
      for (uint32_t at = (first + turn) * kCellBytes + warp() * stride + lane_bytes(); at < end_;
           at += block_threads() / kLanes * stride) {
        if (at < start_) continue;  // rows may begin within a cell
        const Vector sum = reduce(at - rank() * kCellBytes);
        if (!call_.abort.failed()) send_to_all(kSecondShot + at, encode(sum));
      }
    }
  }

  // For one thread, once for each vector. It means nothing if the team has failed.
  TUTTI_DEVICE Values results(uint32_t at, uint32_t bytes) const {
    Values values = Values::filled_with({});
    if constexpr (kShots == Shots::one) {
      Values::for_each(
          bytes, [&](uint32_t i) { values.each[i] = reduce(interleaved(at + i * kCellBytes)); });
    } else if constexpr (kShots == Shots::two) {
      values = take(kSecondShot + at, bytes);
    } else {
      const Values own = input_for(rank(), at, bytes);
      values = take(at, bytes);
      // Two are added in either order.
      if (averages()) [[unlikely]] {
        Values::for_each(bytes, [&](uint32_t i) {
          const auto sum = Floats<T>::of(values.each[i]) + Floats<T>::of(own.each[i]);
          values.each[i] = (sum * 0.5F).rounded();
        });
      } else {
        TUTTI_UNROLL
        for (uint32_t i = 0; i < kCells; ++i)
          values.each[i] = Floats<T>::rounded_sum(values.each[i], own.each[i]);
      }
    }
    return values;
  }

  template <class Body>
  TUTTI_DEVICE void for_each_piece(Body body) const {
    TUTTI_NO_UNROLL
    for (uint32_t at = start_ + warp() * kCells * kCellBytes + lane_bytes(); at < end_;
         at += block_threads() * kCells * kVectorBytes)
      body(at, end_ - at);
  }

 private:
  TUTTI_DEVICE int rank() const { return call_.team.rank; }
  TUTTI_DEVICE int size() const { return call_.team.size; }
  TUTTI_DEVICE bool averages() const { return call_.args.signature.op != TUTTI_SUM; }
  TUTTI_DEVICE static uint32_t warp() { return thread_index() / kLanes; }
  TUTTI_DEVICE static uint32_t lane_bytes() { return thread_index() % kLanes * kVectorBytes; }

  static constexpr uint64_t kUpper = uint64_t{UINT32_MAX} << 32;
  using Words = Elements<uint32_t, 4>;
  TUTTI_DEVICE static Packets encode(Vector data) {
    auto words = std::bit_cast<Words>(data);
    words.each[1] = at_least_one(~words.each[1]);
    words.each[3] = at_least_one(~words.each[3]);
    return std::bit_cast<Packets>(words);
  }
  TUTTI_DEVICE static uint32_t at_least_one(uint32_t word) { return std::max(kept(word), 1U); }
  TUTTI_DEVICE static Vector decode(Packets packets) {
    return {packets.first ^ kUpper, packets.second ^ kUpper};
  }
  // Zero until both halves have arrived.
  TUTTI_DEVICE static uint32_t mark_of(Packets packets) {
    return std::min<uint32_t>(packets.first >> 32, packets.second >> 32);
  }

  // A pair reads its input twice, so this leaves it in the cache.
  TUTTI_DEVICE Values input_for(int peer, uint32_t at, uint32_t bytes) const {
    const KernelArgs& args = call_.args;
    const uint32_t first = peer * static_cast<uint32_t>(args.input.stride);
    at += base_;
    if constexpr (requires { call_.extents.norm; }) {
      if (Values::kAny && args.row_padding > 0) [[unlikely]] {
        const uint32_t row_bytes = call_.extents.norm.row_bytes;
        return Values::filled_with(
            bytes > 0 ? load_padded(args.input.data + first, row_bytes, args.row_padding, at)
                      : Vector{});
      }
    } else if constexpr (kMayWiden && sizeof(T) == sizeof(float)) {
      if (args.widens)
        return Values::filled_with(
            load_widened(args.input.data + at / 2, bytes, args.signature.fusion));
    }
    return Values::template load<Space::scratch>(args.input.data + (first + at), bytes);
  }

  TUTTI_DEVICE int owner_of(uint32_t at) const {
    return static_cast<int>(at / kCellBytes - call_.team.by_size.into(at / kCellBytes) * size());
  }
  // The senders' cells lie side by side, so that a sum reaches them all from one address.
  TUTTI_DEVICE uint32_t interleaved(uint32_t at) const {
    return at + at / kCellBytes * kCellBytes * (size() - 1);
  }
  TUTTI_DEVICE Packets* slot(int owner, uint32_t place) const {
    return reinterpret_cast<Packets*>(call_.team.window(owner).packets +
                                      (call_.parity() * kPacketHalfBytes + place));
  }

  TUTTI_DEVICE void send(uint32_t at, Packets value) const {
    if constexpr (kShots == Shots::one) {
      send_to_all(interleaved(at) + rank() * kCellBytes, value);
    } else {
      put(*slot(owner_of(at), at + (rank() - owner_of(at)) * kCellBytes), value);
    }
  }

  TUTTI_DEVICE void send_to_all(uint32_t place, Packets value) const {
    TUTTI_UNROLL
    for (int peer = 0; peer < 8; ++peer) {
      if (peer < size()) put(*slot(peer, place), value);
    }
    TUTTI_NO_UNROLL
    for (int peer = 8; peer < size(); ++peer) put(*slot(peer, place), value);
  }

  // In place of `send`, for a reduce_scatter.
  TUTTI_DEVICE void scatter() const {
    constexpr int kPeers = 4 / kCells;  // whose loads are in flight together
    for_each_piece([&](uint32_t at, uint32_t bytes) {
      TUTTI_NO_UNROLL
      for (int first = 0; first < size(); first += kPeers) {
        const auto bytes_for = [&](int i) { return first + i < size() ? bytes : 0; };
        Values values[kPeers];
        TUTTI_UNROLL
        for (int i = 0; i < kPeers; ++i) values[i] = input_for(first + i, at, bytes_for(i));
        if (call_.abort.failed()) return;
        TUTTI_UNROLL
        for (int i = 0; i < kPeers; ++i) {
          Values::for_each(bytes_for(i), [&](uint32_t cell) {
            put(*slot(first + i, interleaved(at + cell * kCellBytes) + rank() * kCellBytes),
                encode(values[i].each[cell]));
          });
        }
      }
    });
  }

  // Waits for the slots that lie a cell apart in the `bytes` from `place` on, and clears them. Any
  // others read as zeros, and all mean nothing if the team has failed.
  template <class Slots, class Sender>
  TUTTI_DEVICE Slots receive(uint32_t place, uint32_t bytes, Sender sender_of,
                             float grace = 0) const {
    constexpr uint32_t kSlots = Slots::kCells;
    Packets* const slots = kept(slot(rank(), place));
    Packets values[kSlots];
    const auto reset = [&] {
      TUTTI_UNROLL
      for (Packets& each : values) each = {kUpper, kUpper};
    };
    reset();
    const auto have_arrived = [&] {
      Slots::for_each(bytes, [&](uint32_t i) { values[i] = peek(slots[i * kLanes]); });
      uint32_t mark = mark_of(values[0]);
      TUTTI_UNROLL
      for (uint32_t i = 1; i < kSlots; ++i) mark = std::min(mark, mark_of(values[i]));
      return mark != 0;
    };
    const auto late = [&] {
      uint32_t index = 0;
      TUTTI_UNROLL
      for (uint32_t i = 1; i < kSlots; ++i) index = mark_of(values[i]) == 0 ? i : index;
      reset();  // or they would be saved around the report
      return sender_of(index);
    };
    if (!call_.abort.failed() && call_.abort.wait_for(late, have_arrived, grace))
      Slots::for_each(bytes, [&](uint32_t i) { clear(slots[i * kLanes]); });
    Slots all;
    TUTTI_UNROLL
    for (uint32_t i = 0; i < kSlots; ++i) all.each[i] = decode(values[i]);
    return all;
  }

  // A block that has heard from all its counterparts needs no other to start.
  TUTTI_DEVICE void admit_early() const {
    if (call_.args.admits_early) admit_next_kernel();
  }

  // One packet for each vector. An owner may be late for another rank's first shot.
  TUTTI_DEVICE Values take(uint32_t place, uint32_t bytes) const {
    if constexpr (kShots == Shots::two) {
      const auto owner = [&](uint32_t i) { return owner_of(place - kSecondShot + i * kCellBytes); };
      return receive<Values>(place, bytes, owner, 1);
    } else {
      const Values values = receive<Values>(place, bytes, [&](uint32_t) { return 1 - rank(); });
      if (bytes > 0) admit_early();
      return values;
    }
  }

  // All ranks' packets from `place` on, in rank order. There are registers for eight loads only
  // while the sums hold nothing.
  TUTTI_DEVICE Vector reduce(uint32_t place) const {
    Floats<T> sums = Floats<T>::filled_with(-0.0F);
    add<8>(sums, 0, place);
    TUTTI_NO_UNROLL
    for (int first = 8; first < size(); first += 2) add<2>(sums, first, place);
    admit_early();
    if (averages()) [[unlikely]]
      return average(sums, size());
    return sums.rounded();
  }

  template <uint32_t kSenders>
  TUTTI_DEVICE void add(Floats<T>& sums, int first, uint32_t place) const {
    const uint32_t bytes = (size() - first) * kCellBytes;
    const auto values = receive<Piece<kSenders>>(
        place + first * kCellBytes, bytes, [&](uint32_t i) { return first + static_cast<int>(i); });
    TUTTI_UNROLL
    for (uint32_t i = 0; i < kSenders; ++i) {
      if (i > 0 && i * kCellBytes >= bytes) break;
      sums = sums + Floats<T>::of(values.each[i]);
    }
  }

  Call& call_;
  const uint32_t base_;
  const uint32_t start_ = chunk_index(call_) * call_.args.chunk;
  const uint32_t end_ =
      std::min(start_ + call_.args.chunk, static_cast<uint32_t>(call_.args.longest) - base_);
};

}  // namespace tutti::cuda_tl
