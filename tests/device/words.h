// A buffer of int32 for tests that look at plain values.
#pragma once

#include <set>
#include <vector>

#include "tests/device/device.h"

namespace tutti::test {

class Words {
 public:
  static constexpr int32_t kOnes = -1;
  using Values = std::set<int32_t>;

  Words(size_t count, int32_t value, Memory& memory = device_memory())
      : count_(count), memory_(memory), data_(memory.allocate(count * sizeof value)) {
    fill(value);
  }

  int32_t* data() const { return reinterpret_cast<int32_t*>(data_.get()); }
  int64_t count() const { return static_cast<int64_t>(count_); }

  void fill(int32_t value) const {
    memory_.copy(data(), std::vector(count_, value).data(), count_ * sizeof value);
  }
  // Those in one of so many equal parts.
  Values values(size_t part = 0, size_t parts = 1) const {
    std::vector<int32_t> all(count_ / parts);
    memory_.copy(all.data(), data() + part * all.size(), all.size() * sizeof(int32_t));
    all.erase(std::unique(all.begin(), all.end()), all.end());
    return {all.begin(), all.end()};
  }

  // In place.
  tutti_call_t call(tutti_collective_t collective = TUTTI_ALLREDUCE, double timeout = 0) const {
    tutti_call_t call = tutti_call_of(collective);
    const tutti_buffer_t all{.data = data(), .count = count(), .type = TUTTI_INT32};
    (collective == TUTTI_SEND ? call.input : call.output) = all;
    if (collective != TUTTI_SEND && collective != TUTTI_RECV) call.input.data = kInPlace;
    call.timeout = timeout;
    return call;
  }
  tutti_call_t message(bool sends, int peer, double timeout = 0) const {
    tutti_call_t message = call(sends ? TUTTI_SEND : TUTTI_RECV, timeout);
    message.peer = peer;
    return message;
  }

 private:
  size_t count_;
  Memory& memory_;
  std::shared_ptr<std::byte> data_;
};

inline void issue(const TeamPtr& team, const tutti_call_t& call, const Stream& stream) {
  ASSERT_OK(tutti_call(team.get(), &call, stream.handle()));
}

inline TeamPtr prepared(TeamPtr team) {
  EXPECT_OK(tutti_team_prepare(team.get(), TUTTI_MEMORY_CUDA));
  return team;
}

}  // namespace tutti::test
