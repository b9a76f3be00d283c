#include "core/progress/graph_order.h"

#include <algorithm>

namespace tutti {

GraphOrder::Chain* GraphOrder::chain_of(const Capture& capture) {
  const auto found = std::ranges::find(chains_, capture.id, &Chain::capture);
  return found == chains_.end() ? nullptr : &*found;
}

void GraphOrder::begin_captured(tutti_stream_t stream, const Capture& capture) {
  if (const Chain* const chain = chain_of(capture)) return chain->latest_call->make_wait(stream);
  if (!capture.takes_events) return;
  has_graphs_ = true;
  eager_->event().make_replays_wait(stream);
  replays_->event().make_replays_wait(stream);
}

void GraphOrder::end_captured(tutti_stream_t stream, const Capture& capture) {
  Chain* chain = chain_of(capture);
  if (!chain) {
    if (chains_.size() == Capture::kMaxOpen) chains_.pop_front();
    chain = &chains_.emplace_back(Chain{capture.id, gpu_.event()});
  }
  chain->latest_call->record(stream);
  if (capture.takes_events) replays_->event().record_in_replays(stream);
}

}  // namespace tutti
