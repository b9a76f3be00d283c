#include "core/fault/exit_notice.h"

#include <pthread.h>

#include <cstdlib>
#include <mutex>
#include <set>

#include "support/signal_mask.h"

namespace tutti {
namespace {

struct ExitNotices {
  SignalSafeMutex mutex;
  std::set<ExitNotice*> all;
};

// Never freed, as a team may outlive static destructors. A forked child speaks for none of its
// parent's teams.
ExitNotices& exit_notices() {
  static ExitNotices* current = [] {
    pthread_atfork(nullptr, nullptr, [] { current = new ExitNotices; });
    std::atexit([] {
      const std::scoped_lock lock(current->mutex);
      for (ExitNotice* each : current->all) each->at_exit();
    });
    return new ExitNotices;
  }();
  return *current;
}

}  // namespace

ExitNotice::ExitNotice(FlightRecorder& recorder, Oob& oob, std::function<void()> before_exit)
    : recorder_(recorder), oob_(oob), before_exit_(std::move(before_exit)) {
  const std::scoped_lock lock(exit_notices().mutex);
  exit_notices().all.insert(this);
}

ExitNotice::~ExitNotice() {
  const std::scoped_lock lock(exit_notices().mutex);
  exit_notices().all.erase(this);
}

void ExitNotice::at_exit() {
  before_exit_();
  leave(RankRecord::kExited);
}

void ExitNotice::leave(RankRecord::State how) {
  recorder_.note_leaving(how);
  oob_.send_exit_notice();
}

}  // namespace tutti
