#include "tl/shm/segment.h"

#include <unistd.h>

#include "support/lock.h"
#include "support/sparse_segment.h"

namespace tutti::shm {
namespace {

struct Proposal {
  uint64_t id;      // 0 for none
  uint64_t is_new;  // then its descriptor comes with it
};

}  // namespace

// Nothing waits for a lock here, which in a forked child may be held for good.
struct Segment::Spares {
  // A child's copies of its parent's would let two teams take one.
  static std::shared_ptr<Spares> of_this_process() {
    static auto* const latest = new Guarded<std::weak_ptr<Spares>>;  // threads outlive statics
    const auto known = latest->try_lock();
    std::shared_ptr<Spares> spares = known ? known->lock() : nullptr;
    if (spares && spares->process == getpid()) return spares;
    spares = std::make_shared<Spares>();
    if (known) *known = spares;
    return spares;
  }

  // These two leave `held` as it is if they have nothing to swap it with.
  void take_like(Held& held) {
    const auto all = latest_first.try_lock();
    if (!all) return;
    const auto found = std::ranges::find_if(*all, [&](const Held& each) {
      return each.mapping && each.ranks == held.ranks && each.part_bytes == held.part_bytes;
    });
    if (found == all->end()) return;
    std::swap(held, *found);
    std::rotate(found, found + 1, all->end());
  }
  void keep(Held& held) {
    const auto all = latest_first.try_lock();
    if (!all) return;
    std::swap(held, all->back());
    std::rotate(all->begin(), all->end() - 1, all->end());
  }

  pid_t process = getpid();
  Guarded<std::array<Held, 4>> latest_first;
};

Segment::~Segment() {
  if (spares_ && held_.mapping) spares_->keep(held_);
}

OobMessage Segment::make_new() {
  return attempt([&] {
    return OobMessage{OobMessage::of(Proposal{random_word(), 1}).body,
                      create_sparse_segment(held_.ranks * held_.part_bytes)};
  });
}

// Where rank 0 has no spare, it need not ask first.
Task Segment::find(const TeamView& team, size_t part_bytes) {
  rank_ = team.info.rank;
  held_ = {.ranks = team.info.size, .part_bytes = part_bytes};
  spares_ = Spares::of_this_process();
  spares_->take_like(held_);
  std::vector<OobMessage> all;
  OobMessage mine =
      rank_ == 0 && !held_.mapping ? make_new() : OobMessage::of(Proposal{held_.id, 0});
  co_await team.oob.gather("shared memory", mine, all);
  if (all[0].as<Proposal>().is_new == 0) {
    was_used_ =
        std::ranges::all_of(all, [&](const OobMessage& each) { return each.body == mine.body; });
    if (was_used_) co_return;
    mine = rank_ == 0 ? make_new() : OobMessage();
    co_await team.oob.gather("shared memory", mine, all);
  }
  held_.mapping.reset();
  made_ = std::move(rank_ == 0 ? mine : all[0]);
}

void Segment::map() {
  if (was_used_) return;
  const OobMessage made = std::move(made_);
  const Descriptor& descriptor = made.received_descriptor();
  if (kernel_may_refuse_pages())
    reserve_pages(descriptor, rank_ * held_.part_bytes, held_.part_bytes);
  held_.id = made.as<Proposal>().id;
  held_.mapping = map_segment(descriptor, held_.ranks * held_.part_bytes);
}

}  // namespace tutti::shm
