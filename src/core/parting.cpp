#include "core/parting.h"

#include <pthread.h>

#include <cstdlib>
#include <mutex>
#include <set>

#include "support/signal_mask.h"

namespace tutti {
namespace {

struct Partings {
  SignalSafeMutex mutex;
  std::set<Parting*> all;
};

// Never freed, as a team may outlive static destructors. A forked child speaks for none of its
// parent's teams.
Partings& partings() {
  static Partings* current = [] {
    pthread_atfork(nullptr, nullptr, [] { current = new Partings; });
    std::atexit([] {
      const std::scoped_lock lock(current->mutex);
      for (Parting* each : current->all) each->leave(Diary::kExited);
    });
    return new Partings;
  }();
  return *current;
}

}  // namespace

Parting::Parting(Journal& journal, Control& control) : journal_(journal), control_(control) {
  const std::scoped_lock lock(partings().mutex);
  partings().all.insert(this);
}

Parting::~Parting() {
  const std::scoped_lock lock(partings().mutex);
  partings().all.erase(this);
}

void Parting::leave(Diary::State how) {
  journal_.note_leaving(how);
  control_.say_farewell();
}

}  // namespace tutti
