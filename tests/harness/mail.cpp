#include "tests/harness/mail.h"

#include <algorithm>
#include <cstring>
#include <ranges>

#include "support/vocabulary.h"

namespace tutti::test {

std::vector<Letter> random_letters(std::mt19937& random, int size, int64_t max_bytes,
                                   bool to_self) {
  std::vector<Letter> letters;
  const auto below = [&](int64_t end) { return static_cast<int>(random() % end); };
  // A ring gives every rank something to do.
  const int count = size + below(3 * size);
  for (int i = 0; i < count; ++i) {
    Letter letter{.from = i < size ? i : below(size), .tag = below(3)};
    letter.to = (letter.from + (i < size ? 1 : to_self ? below(size) : 1 + below(size - 1))) % size;
    letter.type = static_cast<tutti_type_t>(below(kTypeNames.size()));
    const int64_t limits[] = {3, 100, 40'000, max_bytes};
    letter.count = below(limits[below(4)]) / kTypeSizes[letter.type];
    letters.push_back(letter);
  }
  return letters;
}

Mail::Mail(const std::vector<Letter>& letters, int rank, Memory& memory) : memory_(memory) {
  constexpr size_t kGuard = 32;
  for (size_t i = 0; i < letters.size(); ++i) {
    const Letter& letter = letters[i];
    for (const bool sends : {true, false}) {
      if ((sends ? letter.from : letter.to) != rank) continue;
      const size_t at = (bytes_ + kGuard) / 16 * 16 + (i % 2 == 0 ? 0 : (i + rank) % 16);
      parts_.push_back({i, at, static_cast<size_t>(letter.count) * kTypeSizes[letter.type], sends});
      bytes_ = at + parts_.back().bytes;
    }
  }
  bytes_ += kGuard;
  data_ = memory.allocate(bytes_);
  for (const Part& part : parts_) {
    const Letter& letter = letters[part.letter];
    tutti_call_t& call = calls_.emplace_back(tutti_call_of(part.sends ? TUTTI_SEND : TUTTI_RECV));
    call.peer = part.sends ? letter.to : letter.from;
    call.tag = letter.tag;
    (part.sends ? call.input : call.output) =
        tutti_buffer_t{.data = data_.get() + part.at, .count = letter.count, .type = letter.type};
  }
  refill();
}

std::vector<tutti_call_t> Mail::shuffled_calls() const {
  std::vector<tutti_call_t> calls = calls_;
  std::ranges::stable_sort(calls, {}, [](const tutti_call_t& call) {
    return call.collective == TUTTI_RECV ? -1 - call.tag : 0;
  });
  return calls;
}

std::vector<std::byte> Mail::image(bool delivered) const {
  std::vector<std::byte> all(bytes_, std::byte{0xa5});
  for (const Part& part : parts_) {
    if (!part.sends && !delivered) continue;
    uint64_t word = part.letter << 32 | pass_;
    const auto next = [&word] {
      return word = (word ^ word >> 29) * 6364136223846793005 + 1442695040888963407;
    };
    std::vector<uint64_t> words(part.bytes / sizeof word + 1);
    std::ranges::generate(words, next);
    std::memcpy(&all[part.at], words.data(), part.bytes);
  }
  return all;
}

void Mail::refill() {
  ++pass_;
  memory_.copy(data_.get(), image(false).data(), bytes_);
}

testing::AssertionResult Mail::holds(bool delivered) const {
  std::vector<std::byte> found(bytes_);
  memory_.copy(found.data(), data_.get(), bytes_);
  const std::vector<std::byte> expected = image(delivered);
  if (std::memcmp(found.data(), expected.data(), bytes_) == 0) return testing::AssertionSuccess();
  const size_t at = std::ranges::mismatch(found, expected).in1 - found.begin();
  for (const Part& part : parts_) {
    if (at < part.at || at >= part.at + part.bytes) continue;
    return testing::AssertionFailure() << "byte " << at - part.at << " of the " << part.bytes
                                       << " in letter " << part.letter << " is wrong";
  }
  return testing::AssertionFailure() << "guard byte " << at << " is overwritten";
}

RequestPtr prepare_all(const TeamPtr& team, const std::vector<tutti_call_t>& calls) {
  tutti_request_t* request = nullptr;
  EXPECT_OK(tutti_prepare(team.get(), calls.data(), calls.size(), &request));
  return {request, tutti_request_free};
}

void run_apart(const TeamPtr& team, const std::vector<tutti_call_t>& calls) {
  std::vector<RequestPtr> requests;
  for (const tutti_call_t& call : calls) {
    requests.push_back(prepare(team, call));
    EXPECT_OK(tutti_start(requests.back().get(), kNoStream));
  }
  for (const RequestPtr& each : requests | std::views::reverse) EXPECT_OK(tutti_wait(each.get()));
}

}  // namespace tutti::test
