#include "core/enqueue/p2p_connection.h"

#include "core/enqueue/request.h"
#include "core/transport/nvtx.h"

namespace tutti {

P2pConnection::P2pConnection(TeamState& team, Routes& routes, int peer, bool on_device,
                             const Label& label)
    : team_(team),
      routes_(routes),
      peer_(peer),
      on_device_(on_device),
      set_up_(std::in_place, team.status),
      out_(team.status),
      in_(team.status) {
  set_up_.lock()->begin(label, [&] { return set_up(); });
}

Task P2pConnection::set_up() {
  co_await until(kOwnWork, [&] { return team_.formed.load(); });
  co_await routes_.connect(peer_, on_device_ ? TUTTI_MEMORY_CUDA : TUTTI_MEMORY_HOST, route_,
                           refusal_);
  if (route_) receives_ = route_->p2p->recv_queue(peer_);
}

Task P2pConnection::run(const P2pOp& op) {
  if (!route_) {
    op.request->refuse(*refusal_);
    co_return;
  }
  routes_.note_use(*route_, op);
  const P2pOp* const only = &op;
  std::optional<NvtxRange> range;  // a posted op's is the queue's
  if (!receives_ || !RecvQueue::can_post(op))
    range.emplace(NvtxRange::Kind::on_host, std::span(&only, 1));
  co_await route_->p2p->run(op);
}

bool P2pConnection::advance() {
  bool moved = false;
  if (!settled()) {
    const auto runner = set_up_.try_lock();
    if (!runner || !runner->busy()) return false;
    const Task::Step step = runner->step();
    moved = step != Task::Step::waiting;
    if (step != Task::Step::done) return moved;
    settled_.store(true, std::memory_order_release);
  }
  for (Direction* each : {&out_, &in_}) {
    moved |= each->queue.advance([&](const P2pOp& op) { return run(op); }, [](const P2pOp&) {});
  }
  return (receives_ && receives_->advance()) || moved;
}

}  // namespace tutti
