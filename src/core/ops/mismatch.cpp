#include "core/ops/mismatch.h"

#include <utility>

#include "core/ops/exchange.h"
#include "support/vocabulary.h"

namespace tutti {
namespace {

// A step's count also holds its call's root and collective.
constexpr int kRootShift = 49;

Signature call_of(const Signature& step) {
  if (step.count >> kCollectiveShift == 0) return step;
  const auto below = [](uint64_t value, int bits) { return value & ((uint64_t{1} << bits) - 1); };
  return {.count = below(step.count, kRootShift),
          .root = static_cast<int16_t>(below(step.count, kCollectiveShift) >> kRootShift),
          .fusion = step.fusion,
          .collective = called_collective(step),
          .type = step.type,
          .op = step.whole_op,
          .digest = step.digest};
}

std::string compare_messages(int rank, const Header& expected, int peer, const Header& sent) {
  if (tag_of(expected) != tag_of(sent)) {
    return fmt::format(
        "recv: rank {} waits for tag {}, but the next message from rank {} has tag {}; on a GPU, "
        "receive messages in the order sent, or in one request",
        rank, tag_of(expected), peer, tag_of(sent));
  }
  const auto describe = [](const Header& header) {
    const uint8_t type = header.signature.type < kTypeNames.size() ? header.signature.type : 0;
    return fmt::format("{} {}", header.bytes / kTypeSizes[type], kTypeNames[type]);
  };
  return fmt::format(
      "recv: with tag {}, rank {} sends {} where rank {} expects {}; count and type must agree",
      tag_of(sent), peer, describe(sent), rank, describe(expected));
}

std::string compare_calls(int rank, const Header& expected, int peer, const Header& sent) {
  const Signature mine = call_of(expected.signature);
  const Signature theirs = call_of(sent.signature);
  const std::string_view collective = name_in(kCallNames, mine.collective);
  std::string first;
  const auto compare = [&](std::string_view field, auto own, auto other) {
    if (own == other || !first.empty()) return;
    first = fmt::format("{}: the {} is {} on rank {} but {} on rank {}; all ranks must agree",
                        collective, field, own, rank, other, peer);
  };
  compare("collective", collective, name_in(kCallNames, theirs.collective));
  compare("fused step", name_in(kFusionNames, static_cast<int>(mine.fusion)),
          name_in(kFusionNames, static_cast<int>(theirs.fusion)));
  compare("type", name_in(kTypeNames, mine.type), name_in(kTypeNames, theirs.type));
  compare("count", mine.count, theirs.count);
  compare("op", name_in(kOpNames, mine.op), name_in(kOpNames, theirs.op));
  compare("root", mine.root, theirs.root);
  if (!first.empty()) return first;
  if (mine.digest != theirs.digest && contains(kRooted, mine.collective) &&
      mine.op != TUTTI_SCALED_SUM && mine.fusion == Fusion::none) {
    return fmt::format(
        "{}: ranks {} and {} have made different calls before it; all ranks must agree", collective,
        rank, peer);
  }
  if (mine.digest != theirs.digest) {
    const std::string_view what =
        mine.fusion == Fusion::input_scale         ? "the count differs"
        : mine.fusion >= Fusion::norm              ? "the norm's row_length or epsilon differs"
        : mine.collective == TUTTI_ALLGATHERV      ? "the counts differ"
        : mine.collective == TUTTI_REDUCE_SCATTERV ? "the counts or the scale differ"
                                                   : "the scale differs";
    return fmt::format("{}: {} on ranks {} and {}; all ranks must agree", collective, what, rank,
                       peer);
  }
  if (expected.signature == sent.signature) {
    return fmt::format("{}: the counts differ: rank {} sends {} bytes where rank {} expects {}",
                       collective, peer, sent.bytes, rank, expected.bytes);
  }
  return fmt::format(
      "{}: ranks {} and {} run it in different ways; check that their memory hints agree, and "
      "their counts in the call before",
      collective, rank, peer);
}

}  // namespace

Signature step_of(const Signature& given, tutti_collective_t collective, int root, tutti_op_t op) {
  const Signature whole = call_of(given);  // it may be a step itself
  return {.count = whole.count | static_cast<uint64_t>(whole.root) << kRootShift |
                   (whole.collective + uint64_t{1}) << kCollectiveShift,
          .root = static_cast<int16_t>(root),
          .whole_op = whole.op,
          .fusion = whole.fusion,
          .collective = static_cast<uint8_t>(collective),
          .type = whole.type,
          .op = static_cast<uint8_t>(op),
          .digest = whole.digest};
}

Mismatch::Mismatch(int rank, const Header& expected, int peer, const Header& sent)
    : Error(TUTTI_ERROR_MISMATCH,
            (expected.signature.collective == TUTTI_SEND ? compare_messages : compare_calls)(
                rank, expected, peer, sent)),
      rank(rank),
      expected(expected),
      peer(peer),
      sent(sent) {}

void fail_by_leftover(int rank, int peer, const Signature& sent) {
  fail(TUTTI_ERROR_MISMATCH,
       "{}: rank {} made this call with root {}, where rank {} made another call, gave another "
       "root or made none; all ranks must agree",
       name_in(kCallNames, sent.collective), peer, sent.root, rank);
}

void fail_by_difference(std::string_view team, uint64_t number, int rank, Header expected, int peer,
                        Header sent) {
  const std::string_view own = name_in(kMemoryNames, std::exchange(expected.signature.protocol, 0));
  const std::string_view other = name_in(kMemoryNames, std::exchange(sent.signature.protocol, 0));
  const std::string why =
      expected != sent
          ? compare_calls(rank, expected, peer, sent)
          : fmt::format(
                "{}: the memory is {} on rank {} but {} on rank {}; all ranks must use the same "
                "kind of memory",
                name_in(kCallNames, sent.signature.collective), own, rank, other, peer);
  fail(TUTTI_ERROR_MISMATCH, "call {} on team \"{}\": {}", number, team, why);
}

}  // namespace tutti
