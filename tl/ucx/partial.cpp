#include "tl/ucx/partial.h"

#include "memory/reduction.h"
#include "support/float_mode.h"
#include "tl/ucx/peers.h"

namespace tutti::ucx {
namespace {

template <class From, class To, class Convert>
void convert_each(const std::byte* from, std::byte* to, size_t count, Convert convert) {
  for (size_t i = 0; i < count; ++i) {
    From value;
    std::memcpy(&value, from + i * sizeof(From), sizeof(From));
    const To result = convert(value);
    std::memcpy(to + i * sizeof(To), &result, sizeof(To));
  }
}

template <class Sum>
constexpr tutti_type_t kTypeOfSum =
    std::is_floating_point_v<Sum> ? (sizeof(Sum) == 4 ? TUTTI_FLOAT32 : TUTTI_FLOAT64)
                                  : (sizeof(Sum) == 4 ? TUTTI_UINT32 : TUTTI_UINT64);

}  // namespace

template <tutti_type_t kType, tutti_op_t kOp>
void Partials::convert_if_chosen() {
  using T = Element<kType>;
  constexpr bool kSmallFloat = std::is_class_v<T>;
  if constexpr (contains(ops_of(kType), kOp) &&
                (kSmallFloat || kOp == TUTTI_AVG || kOp == TUTTI_SCALED_SUM)) {
    if (reduction_.type != kType || reduction_.op != kOp) return;
    using Math = Reduction<T, kOp>;
    using Sum = typename Math::Sum;
    sum_ = {kTypeOfSum<Sum>, kOp == TUTTI_PROD ? TUTTI_PROD : TUTTI_SUM};
    widen_ = [](Extent elements, std::byte* partials, double scale) {
      convert_each<T, Sum>(elements.data, partials, elements.bytes / sizeof(T),
                           [=](T element) { return Math::widen(element, scale); });
    };
    finish_ = [](const std::byte* partials, Extent elements, int ranks) {
      convert_each<Sum, T>(partials, elements.data, elements.bytes / sizeof(T),
                           [=](Sum sum) { return Math::finish(sum, ranks); });
    };
  }
}

// The other ops round nothing, in any type.
Partials::Partials(const ReduceSpec& reduction, int ranks)
    : reduction_(reduction), sum_(reduction), ranks_(ranks) {
  [this]<size_t... kType>(std::index_sequence<kType...>) {
    (convert_if_chosen<static_cast<tutti_type_t>(kType), TUTTI_SUM>(), ...);
    (convert_if_chosen<static_cast<tutti_type_t>(kType), TUTTI_PROD>(), ...);
    (convert_if_chosen<static_cast<tutti_type_t>(kType), TUTTI_AVG>(), ...);
    (convert_if_chosen<static_cast<tutti_type_t>(kType), TUTTI_SCALED_SUM>(), ...);
  }(std::make_index_sequence<kTypeNames.size()>{});
}

Extent Partials::widen(Extent elements, std::byte* room) const {
  if (!widen_) return elements;
  const IeeeFloatMode ieee;
  widen_(elements, room, reduction_.scale);
  return {room, widened(elements.bytes)};
}

void Partials::combine(const std::byte* first, const std::byte* second, Extent result) const {
  const std::byte* const inputs[] = {first, second};
  host_reduce(sum_, inputs, result.data, result.bytes);
}

void Partials::finish(const std::byte* partials, Extent elements) const {
  const IeeeFloatMode ieee;
  finish_ ? finish_(partials, elements, ranks_) : copy(elements, partials);
}

}  // namespace tutti::ucx
