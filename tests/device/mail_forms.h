// Mail on device memory, delivered in any call form.
#pragma once

#include "tests/device/device.h"
#include "tests/harness/mail.h"

namespace tutti::test {

enum class MailForm { group, group_on_stream, graph, apart, in_turn, in_turn_on_stream, end };

inline MailForm form_before(MailForm end, std::mt19937& random) {
  return static_cast<MailForm>(random() % static_cast<unsigned>(end));
}

inline void queue_each(const TeamPtr& team, const std::vector<tutti_call_t>& calls,
                       const Stream& even, const Stream& odd) {
  for (size_t i = 0; i < calls.size(); ++i) {
    ASSERT_OK(tutti_call(team.get(), &calls[i], (i % 2 == 0 ? even : odd).handle()));
  }
}

inline void deliver_twice(
    const TeamPtr& team, Mail& mail, MailForm form, Stream& stream,
    const std::function<void()>& before_pass = [] {}) {
  using enum MailForm;
  const RequestPtr request = prepare_all(team, mail.shuffled_calls());
  const auto start = [&] {
    EXPECT_OK(tutti_start(request.get(), form == group ? kNoStream : stream.handle()));
  };
  const std::function<void()> replay = form == graph ? stream.capture(start) : nullptr;
  for (int pass = 0; pass < 2; ++pass) {
    if (pass > 0) mail.refill();
    before_pass();
    if (form == graph) replay();
    if (form == apart) run_apart(team, mail.calls());
    if (form == in_turn_on_stream) queue_each(team, mail.calls(), stream, stream);
    for (const tutti_call_t& call : mail.calls()) {
      if (form == in_turn) ASSERT_OK(tutti_call(team.get(), &call, kNoStream));
    }
    if (form < graph) {
      start();
      ASSERT_OK(tutti_wait(request.get()));
    } else {
      stream.finish();
    }
    EXPECT_TRUE(mail.delivered());
  }
}

}  // namespace tutti::test
