#include "core/transport/tag_matcher.h"

#include "core/ops/mismatch.h"
#include "core/transport/piece_queue.h"

namespace tutti {
namespace {

// A multimap keeps equal keys in the order of their insertion.
template <class ByTag>
auto oldest_with(ByTag& all, int32_t tag) {
  const auto found = all.lower_bound(tag);
  return found != all.end() && found->first == tag ? found : all.end();
}

}  // namespace

void TagMatcher::compare(const Message& receive, const Header& sent) const {
  if (sent != receive.header()) throw Mismatch(rank_, receive.header(), peer_, sent);
}

void TagMatcher::fill(const Message& receive, const Unexpected& sent) const {
  compare(receive, sent.header);
  if (!receive.pieces) return copy(receive.extent, sent.data.get());
  for (size_t at = 0; at < receive.extent.bytes; at += PieceQueue::kPieceBytes) {
    copy(receive.pieces->open(receive.extent.slice(at, PieceQueue::kPieceBytes)), &sent.data[at]);
    receive.pieces->close();
  }
}

bool TagMatcher::post(const Message& receive, PostedRecv& op) {
  const auto found = oldest_with(unexpected_, receive.tag);
  if (found == unexpected_.end()) {
    posted_.push_back({&receive, &op});
    return false;
  }
  fill(receive, found->second);
  unexpected_.erase(found);
  return true;
}

std::optional<TagMatcher::Receive> TagMatcher::take_receive(int32_t tag) {
  if (const auto found = oldest_with(passed_, tag); found != passed_.end()) {
    const Receive receive = found->second;
    passed_.erase(found);
    return receive;
  }
  while (!posted_.empty()) {
    const Receive receive = posted_.front();
    posted_.pop_front();
    if (receive.message->tag == tag) return receive;
    passed_.emplace(receive.message->tag, receive);
  }
  return std::nullopt;
}

Message TagMatcher::place_for(Header sent) {
  if (const std::optional<Receive> receive = take_receive(tag_of(sent))) {
    filling_ = receive->op;
    compare(*receive->message, sent);
    return *receive->message;
  }
  constexpr uint64_t kMaxSetAside = uint64_t{1} << 39;
  const bool fits = sent.bytes <= kMaxSetAside;
  arriving_.header = sent;
  arriving_.data.reset(fits ? new (std::nothrow) std::byte[sent.bytes] : nullptr);
  if (!arriving_.data) {
    fail(TUTTI_ERROR_SYSTEM,
         "recv: rank {} cannot set aside the {} bytes that rank {} sends with tag {}; receive "
         "them first",
         rank_, sent.bytes, peer_, tag_of(sent));
  }
  return {{arriving_.data.get(), sent.bytes}};
}

// A message that is being set aside may have got its receive meanwhile.
PostedRecv* TagMatcher::finish() {
  if (filling_) return std::exchange(filling_, nullptr);
  Unexpected whole = std::move(arriving_);
  const int32_t tag = tag_of(whole.header);
  if (const std::optional<Receive> receive = take_receive(tag)) {
    fill(*receive->message, whole);
    return receive->op;
  }
  unexpected_.emplace(tag, std::move(whole));
  return nullptr;
}

void TagMatcher::clear() {
  posted_.clear();
  passed_.clear();
  unexpected_.clear();
  filling_ = nullptr;
  arriving_.data.reset();
}

}  // namespace tutti
