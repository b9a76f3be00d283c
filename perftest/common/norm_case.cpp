#include "common/norm_case.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <vector>

namespace tutti::perftest {
namespace {

constexpr double kNormEpsilon = 1e-5;
constexpr float kFp8Scale = 0.02F;
constexpr double kLargestFp8 = 448;
constexpr double kSmallestFp8 = 0x1p-9;
constexpr int64_t kWeightPeriod = 13;

// Exact in every type.
double weight_at(int64_t column) { return 0.5 + static_cast<double>(column % kWeightPeriod) / 16; }

}  // namespace

NormCase::NormCase(tutti_call_t& call, int64_t row_length, Bytes output, tutti_type_t output_type,
                   Device& device)
    : device_(device),
      count_(call.output.count),
      output_(output),
      output_type_(output_type),
      residual_(device.allocate(count_ * tutti_type_size(call.input.type))),
      weight_(device.allocate(row_length * tutti_type_size(call.input.type))),
      scale_(device.allocate(sizeof kFp8Scale)),
      norm_(tutti_norm_of(row_length, kNormEpsilon)) {
  std::vector<double> weights(kWeightPeriod);
  for (int64_t column = 0; column < kWeightPeriod; ++column) weights[column] = weight_at(column);
  device.fill({weight_.get(), row_length * tutti_type_size(call.input.type)},
              floats_to_bytes(weights, call.input.type));
  device.fill({scale_.get(), sizeof kFp8Scale}, floats_to_bytes({kFp8Scale}, TUTTI_FLOAT32));

  norm_.weight = weight_.get();
  norm_.residual = residual_.get();
  norm_.new_residual = call.output.data;
  if (output_type == TUTTI_FLOAT8_E4M3) norm_.scale = reinterpret_cast<float*>(scale_.get());
  call.output.data = output.data();
  call.output.type = output_type;
  call.norm = &norm_;
}

void NormCase::load(const Pattern& pattern, int64_t position) {
  device_.fill({residual_.get(), count_ * tutti_type_size(pattern.type)},
               pattern.tile({pattern.ranks - 1, position}, count_));
  device_.fill(output_, std::vector(Pattern::kPeriod, std::byte{0xff}));  // NaN in every type
}

std::string NormCase::find_fault(const Pattern& pattern, int64_t position) const {
  std::vector<std::byte> bytes(output_.size());
  device_.read(output_, bytes.data());
  const std::vector<double> sums =
      bytes_to_floats(pattern.tile({Source::kReduced, position}, count_), pattern.type);
  // A library may round to the input's type twice, and adds a row's squares in float32.
  const double relative = 2 * rounding_error(pattern.type) + rounding_error(output_type_) + 1e-5;
  const double absolute = norm_.scale ? kSmallestFp8 : 1e-7;
  const int64_t length = norm_.row_length;
  const size_t row_bytes = length * tutti_type_size(output_type_);
  for (int64_t row = 0; row < count_ / length; ++row) {
    const auto sum_at = [&](int64_t column) {
      return sums[(row * length + column) % Pattern::kPeriod];
    };
    double squares = 0;
    for (int64_t column = 0; column < length; ++column) squares += sum_at(column) * sum_at(column);
    const double factor = 1 / std::sqrt(squares / static_cast<double>(length) + kNormEpsilon) /
                          (norm_.scale ? kFp8Scale : 1);
    const std::vector<double> found =
        bytes_to_floats({&bytes[row * row_bytes], row_bytes}, output_type_);
    for (int64_t column = 0; column < length; ++column) {
      double right = sum_at(column) * weight_at(column) * factor;
      if (norm_.scale) right = std::clamp(right, -kLargestFp8, kLargestFp8);
      if (std::abs(found[column] - right) <= relative * std::abs(right) + absolute) continue;
      return fmt::format("element {} of the norm's output is {:.6g}, not {:.6g}",
                         row * length + column, found[column], right);
    }
  }
  return "";
}

}  // namespace tutti::perftest
