// What a team that is forming learns from the team that its ranks come from. By itself it cannot
// tell a rank that died before it spoke from one that is late. The Watchdog calls it, on any
// thread.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "core/fault/survivors.h"

namespace tutti {

class Watchdog;

class ParentTeam {
 public:
  // A split is a call of the parent's, and ends with it. The survivors of a failure make their team
  // from a list.
  enum Lifetime { kMustLast, kMayFail };

  // The parent may be destroyed first.
  struct Anchor {
    explicit Anchor(Watchdog* watchdog) : watchdog(watchdog) {}
    void let_go() {
      const std::scoped_lock lock(mutex);
      watchdog = nullptr;
    }

    std::mutex mutex;
    Watchdog* watchdog;
  };

  ParentTeam(std::shared_ptr<Anchor> parent, std::vector<int32_t> members, Lifetime lifetime)
      : parent_(std::move(parent)),
        members_(std::move(members)),
        lifetime_(lifetime),
        absences_(members_.size()) {}

  // Whether the team may begin to form, which after a partition only those of one side may. Throws
  // on the other side.
  bool lets_it_form();
  // For the wait that `what` describes. Throws if the parent shows that the team will never form,
  // or knows more of the rank that the team has found `lost`.
  void check(const std::string& what, Oob& own, std::optional<int> lost);

 private:
  std::optional<int> find_absent(Watchdog& parent, Oob& own);

  std::shared_ptr<Anchor> parent_;  // its mutex also guards the rest
  std::vector<int32_t> members_;
  Lifetime lifetime_;
  std::optional<Survivors> survivors_;  // of the parent, while it lives
  std::vector<int> absences_;           // by rank: the looks in a row that found it gone
};

}  // namespace tutti
