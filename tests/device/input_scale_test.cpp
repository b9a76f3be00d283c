// Sums whose ranks each scale their own input.
#include <bitset>
#include <cstring>

#include "core/ops/scaled_call.h"
#include "tests/device/forms.h"
#include "tests/device/words.h"

namespace tutti::test {
namespace {

using DeviceInputScale = DeviceTest;

// Any bits are a valid input. The reference is a product and then a sum, by host_reduce.
class ScaledCase {
 public:
  using Bytes = std::vector<std::byte>;

  // `on_device` has a bit for each rank whose scale is there.
  ScaledCase(const Spec& spec, const Rank& rank, Memory& memory, unsigned on_device)
      : spec_(spec), rank_(rank), memory_(memory), on_device_(on_device) {
    const bool scale_on_device = on_device_[rank.rank];
    std::byte* const input = all_.get() + spec.input_offset;
    call_.root = spec.root;
    call_.flags = scale_on_device ? TUTTI_CALL_DEVICE_SCALE : 0;
    call_.input = {.data = input, .count = spec.count * rows_, .type = spec.type};
    call_.output = {.data = all_.get() + output_at_, .count = spec.count, .type = spec.type};
    call_.input_scale = scale_on_device ? scale_.get() : own_scale_.data();
    refill();
  }

  const tutti_call_t& call() const { return call_; }

  // A scale on the host is read once, and one on the device each time.
  void refill() {
    ++pass_;
    expected_.assign(all_bytes_, std::byte{0x5a});
    const Bytes input = noise(rank_.rank + 100 * pass_, rows_ * block_);
    std::ranges::copy(input, &expected_[spec_.input_offset]);
    memory_.copy(all_.get(), expected_.data(), all_bytes_);
    std::ranges::copy(scale_of(rank_.rank), own_scale_.begin());
    memory_.copy(scale_.get(), own_scale_.data(), element_);
    if (spec_.collective == TUTTI_REDUCE && rank_.rank != spec_.root) return;
    std::vector<Bytes> products(rank_.size);
    std::vector<const std::byte*> terms(rank_.size);
    for (int peer = 0; peer < rank_.size; ++peer) {
      const Bytes theirs = noise(peer + 100 * pass_, rows_ * block_);
      products[peer] = product(theirs.data() + own_row_ * block_, scale_of(peer));
      terms[peer] = products[peer].data();
    }
    host_reduce({spec_.type, TUTTI_SUM, 1}, terms, &expected_[output_at_], block_);
  }

  bool solved() const {
    Bytes found(all_bytes_);
    memory_.copy(found.data(), all_.get(), all_bytes_);
    return found == expected_;
  }

 private:
  static constexpr size_t kGuard = 32;

  static Bytes noise(uint64_t state, size_t bytes) {
    Bytes made(bytes + sizeof state);
    std::byte* const data = made.data();
    for (size_t at = 0; at < bytes; at += sizeof state) {
      state = (state ^ state >> 29) * 6364136223846793005 + 1442695040888963407;
      std::memcpy(data + at, &state, sizeof state);
    }
    made.resize(bytes);
    return made;
  }
  Bytes scale_of(int peer) const {
    return noise(peer + spec_.count + (on_device_[peer] ? 50 * pass_ : 0), element_);
  }

  template <class Float8>
  Bytes float8_product(const std::byte* input, std::byte scale) const {
    const auto wide = [](std::byte each) { return float(std::bit_cast<Float8>(each)); };
    Bytes made(block_);
    for (size_t i = 0; i < block_; ++i)
      made[i] = std::bit_cast<std::byte>(Float8::from(wide(input[i]) * wide(scale)));
    return made;
  }
  Bytes product(const std::byte* input, Bytes scales) const {
    if (spec_.type == TUTTI_FLOAT8_E4M3) return float8_product<Float8E4M3>(input, scales[0]);
    if (spec_.type == TUTTI_FLOAT8_E5M2) return float8_product<Float8E5M2>(input, scales[0]);
    for (size_t filled = element_; filled < block_; filled *= 2) {
      scales.resize(2 * filled);
      std::memcpy(&scales[filled], scales.data(), filled);
    }
    const std::byte* const factors[] = {input, scales.data()};
    host_reduce({spec_.type, TUTTI_PROD, 1}, factors, scales.data(), block_);
    return scales;
  }

  Spec spec_;
  const Rank& rank_;
  Memory& memory_;
  std::bitset<8> on_device_;
  size_t element_ = tutti_type_size(spec_.type);
  size_t block_ = spec_.count * element_;
  int rows_ = spec_.collective == TUTTI_REDUCE_SCATTER ? rank_.size : 1;
  int own_row_ = rank_.rank % rows_;
  size_t output_at_ = spec_.in_place ? spec_.input_offset + own_row_ * block_
                                     : rows_ * block_ + kGuard + spec_.output_offset;
  size_t all_bytes_ = (rows_ + 1) * block_ + 2 * kGuard;
  std::shared_ptr<std::byte> all_ = memory_.allocate(all_bytes_);
  std::shared_ptr<std::byte> scale_ = memory_.allocate(element_);
  Bytes own_scale_ = Bytes(element_);
  Bytes expected_;
  int pass_ = 0;
  tutti_call_t call_ = tutti_call_of(spec_.collective);
};

constexpr tutti_collective_t kScaled[] = {TUTTI_ALLREDUCE, TUTTI_REDUCE, TUTTI_REDUCE_SCATTER};

TEST_F(DeviceInputScale, EveryTypeGivesTheSumOfRoundedProductsInAnyFormAndOnTheHost) {
  for (const int size : {1, 3}) {
    on_devices(size, [](Rank& rank) {
      tutti_team_options_t options = rank.options();
      options.flags = TUTTI_TEAM_REPRODUCIBLE;
      const TeamPtr team = prepared(Rank::join(options));
      const auto stream = new_stream();
      std::mt19937 random(rank.size);
      for (size_t round = 0; round < 3 * kTypeNames.size(); ++round) {
        const Spec spec{.collective = kScaled[round % 3],
                        .count = static_cast<int64_t>(1 + random() % 9000),
                        .type = static_cast<tutti_type_t>(round / 3),
                        .root = rank.size - 1,
                        .in_place = random() % 2 == 0,
                        .input_offset = random() % 2 * (1 + rank.rank),
                        .output_offset = random() % 2 * 5};
        SCOPED_TRACE(round);
        ScaledCase on_gpu(spec, rank, device_memory(), random() % 8);
        solve(team, on_gpu, static_cast<Form>((round + rank.rank) % int(Form::end)), *stream);
        ScaledCase on_host(spec, rank, host_memory(), 0);
        solve(team, on_host, round % 2 == 0 ? Form::blocking : Form::request, *stream);
      }
    });
  }
}

TEST_F(DeviceInputScale, ACallLongerThanTheScratchMemoryGoesInPieces) {
  if (kFindsRaces) GTEST_SKIP() << "ThreadSanitizer crawls over long buffers";
  on_devices(2, [](Rank& rank) {
    const TeamPtr team = prepared(rank.team());
    const auto stream = new_stream();
    constexpr int64_t kFits = kScaleScratchBytes / sizeof(int64_t);
    ScaledCase reduces({TUTTI_REDUCE, kFits + 3, TUTTI_INT64}, rank, device_memory(), 3);
    solve(team, reduces, Form::graph, *stream);
    const Spec spec{TUTTI_REDUCE_SCATTER, kFits / 2 + 3, TUTTI_INT64, TUTTI_SUM, 0, true};
    for (Memory* memory : {&device_memory(), &host_memory()}) {
      ScaledCase scatters(spec, rank, *memory, 0);
      solve(team, scatters, Form::request, *stream);
    }
  });
}

TEST_F(DeviceInputScale, EveryAlgorithmReadsTheScaledInput) {
  on_devices(2, [](Rank& rank) {
    const auto stream = new_stream();
    const auto solve_all = [&](const tutti_team_options_t& options, const std::string& /*name*/) {
      const TeamPtr team = prepared(Rank::join(options));
      for (const tutti_collective_t collective : kScaled) {
        ScaledCase problem({collective, 5001, TUTTI_INT32}, rank, device_memory(), 1);
        solve(team, problem, rank.rank == 0 ? Form::blocking : Form::graph, *stream);
      }
    };
    for_each_algorithm(rank, solve_all, true);
    tutti_team_options_t options = rank.options();
    options.transports = "nccl";
    if (why_no_nccl().empty()) solve_all(options, "");
  });
}

// The first pieces of the two calls are alike.
TEST_F(DeviceInputScale, RanksThatDifferInCountOrInHavingAScaleAreNamed) {
  on_devices(2, [](Rank& rank) {
    const int32_t two = 2;
    for (const bool in_count : {false, true}) {
      const TeamPtr team = rank.team();
      const Words values(in_count ? kScaleScratchBytes / 4 + rank.rank : 4, 1);
      tutti_call_t call = values.call(TUTTI_REDUCE);
      call.input = call.output;
      call.input_scale = in_count || rank.rank == 0 ? &two : nullptr;
      EXPECT_ERROR(tutti_call(team.get(), &call, kNoStream), TUTTI_ERROR_MISMATCH,
                   in_count ? "the count differs" : "an input scale");
    }
  });
}

TEST_F(DeviceInputScale, WhatItCannotGoWithIsRefused) {
  on_devices(1, [](Rank& rank) {
    const TeamPtr team = rank.team();
    const Words on_gpu(4, 1);
    const Words on_host(4, 1, host_memory());
    const auto expect_refusal = [&](tutti_call_t call, const Words* scale, uint32_t flags,
                                    const char* words) {
      call.input_scale = scale ? scale->data() : nullptr;
      call.flags = flags;
      EXPECT_ERROR(tutti_call(team.get(), &call, kNoStream), TUTTI_ERROR_ARGUMENT, words);
    };
    tutti_call_t most = on_gpu.call();
    most.op = TUTTI_MAX;
    expect_refusal(most, &on_host, 0, "for sum, and not max");
    expect_refusal(on_gpu.call(TUTTI_BCAST), &on_host, 0, "only allreduce, reduce and");
    expect_refusal(on_gpu.message(true, 0), &on_host, 0, "only allreduce, reduce and");
    expect_refusal(on_gpu.call(), &on_gpu, 0, "needs TUTTI_CALL_DEVICE_SCALE");
    expect_refusal(on_gpu.call(), nullptr, TUTTI_CALL_DEVICE_SCALE, "needs an input_scale");
    expect_refusal(on_gpu.call(), &on_host, TUTTI_CALL_DEVICE_SCALE, "on the team's GPU");
    expect_refusal(on_host.call(), &on_gpu, TUTTI_CALL_DEVICE_SCALE, "on the team's GPU");
  });
}

}  // namespace
}  // namespace tutti::test
