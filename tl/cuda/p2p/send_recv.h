// The send/recv kernel. A thread of the first warp watches each op's stripe, and the block copies a
// piece for all that are ready. Nothing waits for one op, so no cycle of waits can form.
//
// The last warp copies nothing. It posts each piece to the peer while the others go on to the next,
// because a release waits until the piece has crossed the link.
//
// A gate is this kernel too, and not only a wait: one peer may need its op to end before another
// peer can come.
#pragma once

#include "core/transport/epilogue_body.h"
#include "tl/cuda/device/copy.h"
#include "tl/cuda/p2p/buffers.h"

namespace tutti::cuda_tl {

// What an op's thread keeps between barriers.
struct StripeState {
  enum Phase : uint32_t { queued, waiting, moving, ended } phase;
  bool has_moved;
  bool has_met;  // in a gate: the peer has begun all of the op's messages
  Progress progress;
  uint64_t idle_since;  // 0 until a look has found nothing to do
};

// What that thread leaves for its counterpart in the last warp.
struct Post {
  uint64_t steps;  // 0 where nothing has moved
  bool ends_op;
};

// One op's stripe, for the thread that watches it.
struct Stripe {
  const P2pArgs& args;
  const KernelOp& op;
  bool sends;
  const KernelMessage* messages;  // the op's
  uint32_t stripe;
  StripeState& state;
  Progress& now = state.progress;
  P2pState::Saved& saved = args.state->saved[sends ? 1 : 0][op.fifo][stripe % kMaxStripes];

  // The next piece's copy, if it can go now.
  TUTTI_DEVICE Move plan() const {
    if (state.phase == StripeState::queued) try_to_start();
    if (state.phase != StripeState::waiting || !(sends ? claim_slot() : find_piece())) return {};
    state.phase = StripeState::moving;
    if (state.idle_since != 0 && args.may_wait && !is_under_way()) [[unlikely]]
      account_wait();
    const KernelMessage& message = messages[now.current];
    const size_t at = stripe * piece_of(message) + now.at;
    const uint32_t bytes = clip(message.bytes, at, piece_of(message));
    if (sends) return {slot(op.theirs), message.data + at, bytes};
    return {message.data + at, slot(op.own), bytes};
  }

  // For a gate. From then on the op waits for no kernel of the peer's but its send/recv.
  TUTTI_DEVICE bool meet_peer() const {
    if (state.phase == StripeState::queued) try_to_start();
    if (state.phase == StripeState::ended || state.has_met) return true;
    if (state.phase == StripeState::queued) return false;
    if (SystemAtomic(op.own->begun[sends ? 0 : 1]).load(kRelaxed) < messages_at_end()) {
      if (state.idle_since == 0) state.idle_since = nanoseconds();
      return false;
    }
    if (state.idle_since != 0) account_wait();
    state.idle_since = 0;
    state.has_met = true;
    return true;
  }

  // Goes past the piece that is being copied.
  TUTTI_DEVICE Post advance() const {
    if (state.phase != StripeState::moving) return {};
    ++now.steps;
    state.phase = StripeState::waiting;
    state.has_moved = true;
    state.idle_since = 0;
    const KernelMessage& message = messages[now.current];
    now.at += op.stripes * piece_of(message);
    if (stripe * piece_of(message) + now.at < message.bytes) return {now.steps};
    now.at = 0;
    if (now.current == now.next) {
      ++now.next;
    } else {
      saved.ended_ahead[now.current / 32] |= 1U << now.current % 32;
      ++now.ahead;
    }
    seek();
    return {now.steps, state.phase == StripeState::ended};
  }

  // For the last warp, behind a barrier that follows the copy. The next op may be in another
  // kernel, so it gets its turn only after this one's last flag.
  TUTTI_DEVICE void post(Post piece) const {
    if (piece.steps == 0) return;
    P2pFifo::Flags& flags = op.theirs->flags[stripe];
    Signal(sends ? flags.filled : flags.freed).post(piece.steps);
    if (piece.ends_op) pass_turn();
  }

  TUTTI_DEVICE void give_up() const {
    if (state.phase == StripeState::ended) return;
    if (state.phase != StripeState::queued) saved.progress = now;
    if (!args.tells_host) return;
    DeviceStatus::Outcome& outcome = args.device_status->outcomes[op_index(op.fifo, sends)];
    SystemAtomic(state.phase == StripeState::queued ? outcome.awaits_turn : outcome.awaits_peer)
        .store(1, kRelaxed);
    if (state.has_moved) SystemAtomic(outcome.moved).store(1, kRelaxed);
  }

  // For all threads, after a failure: fills this stripe of a receive's messages with ones.
  TUTTI_DEVICE void poison_output() const {
    for (uint32_t index = 0; !sends && stripe < op.stripes && index < op.count; ++index) {
      const KernelMessage& message = messages[index];
      const size_t piece = piece_of(message);
      for (size_t at = stripe * piece; at < message.bytes; at += op.stripes * piece)
        block_poison({message.data + at, least(piece, message.bytes - at)});
    }
  }

  TUTTI_DEVICE void report(float waited) const {
    report_stall(*args.device_status,
                 state.phase == StripeState::queued ? DeviceStatus::kOwnEntry
                                                    : DeviceStatus::kFirstFifo + op.fifo,
                 messages[now.next].tag, sends ? TUTTI_SEND : TUTTI_RECV, {waited, op.timeout});
  }

 private:
  // A receive waits for its sender at a message's first piece. A send has its slots to fill first.
  TUTTI_DEVICE bool is_under_way() const {
    return now.at > (sends ? kP2pSlots * op.stripes * piece_of(messages[now.current]) : 0);
  }
  TUTTI_DEVICE void account_wait() const {
    if (stripe != 0) return;
    const uint64_t time = nanoseconds();
    if (time - state.idle_since < DeviceStatus::Wait::kShortest) return;
    report_arrival(*args.device_status, op.peer, 0, sends ? TUTTI_SEND : TUTTI_RECV, time,
                   time - state.idle_since);
  }

  TUTTI_DEVICE static size_t piece_of(const KernelMessage& message) {
    return message.piece_tiles * kTileBytes;
  }
  TUTTI_DEVICE static Header header_of(const KernelMessage& message) {
    return message_header(message.tag, message.type, message.bytes);
  }
  TUTTI_DEVICE bool has_part_in(uint32_t index) const {
    return stripe * piece_of(messages[index]) < messages[index].bytes;
  }
  TUTTI_DEVICE bool ended_ahead(uint32_t index) const {
    return now.ahead > 0 && (saved.ended_ahead[index / 32] >> index % 32 & 1) != 0;
  }
  TUTTI_DEVICE uint64_t messages_at_end() const { return now.earlier + op.count; }
  TUTTI_DEVICE P2pFifo::Flags& own_flags() const { return op.own->flags[stripe]; }

  TUTTI_DEVICE std::byte* slot(P2pFifo* fifo) const {
    return reinterpret_cast<std::byte*>(fifo + 1) +
           (stripe * kP2pSlots + now.steps % kP2pSlots) * op.slot_tiles * kTileBytes;
  }

  // The op before may be in a kernel on another stream, and this one may have ended in an earlier
  // launch.
  TUTTI_DEVICE void try_to_start() const {
    const uint64_t latest = GpuAtomic(saved.ticket).load(kAcquire);
    if (latest + 1 < op.ticket) return;
    state.phase = op.ticket != 0 && latest >= op.ticket ? StripeState::ended : StripeState::waiting;
    if (state.phase == StripeState::ended) return;
    state.idle_since = 0;
    now = saved.progress;
    if (stripe == 0)
      SystemAtomic(op.theirs->begun[sends ? 1 : 0]).store(messages_at_end(), kRelaxed);
    seek();
    if (state.phase == StripeState::ended) pass_turn();
  }

  TUTTI_DEVICE void pass_turn() const {
    if (op.ticket != 0) GpuAtomic(saved.ticket).store(op.ticket, kRelease);
  }

  // Goes on to the first message that this stripe has still to move, or ends the op.
  TUTTI_DEVICE void seek() const {
    for (; now.next < op.count; ++now.next) {
      if (ended_ahead(now.next)) {
        saved.ended_ahead[now.next / 32] &= ~(1U << now.next % 32);
        --now.ahead;
      } else if (has_part_in(now.next)) {
        return;
      }
    }
    state.phase = StripeState::ended;
    // A captured op has no ticket to tell the grid behind its gate that it has ended.
    // No `?:`, in which nvcc leaves the members that braces omit undefined.
    saved.progress = now;
    if (!args.is_gate || op.ticket != 0) saved.progress = {now.steps, now.limit, messages_at_end()};
  }

  // The flag may lie across PCIe, so it is read only once its last value is used up.
  TUTTI_DEVICE bool may_step() const {
    if (now.steps == now.limit)
      now.limit =
          Signal(sends ? own_flags().freed : own_flags().filled).read() + (sends ? kP2pSlots : 0);
    return now.steps < now.limit;
  }

  TUTTI_DEVICE bool claim_slot() const {
    if (!may_step()) return false;
    now.current = now.next;
    if (now.at == 0)
      op.theirs->flags[stripe].headers[now.steps % kP2pSlots] = header_of(messages[now.current]);
    return true;
  }

  // Stripe 0 has a part in every message, so it alone reports a mismatch. Others wait for that.
  TUTTI_DEVICE bool find_piece() const {
    if (!may_step()) return false;
    if (now.at > 0) return true;
    const Header sent = own_flags().headers[now.steps % kP2pSlots];
    uint32_t index = now.next;
    while (index < op.count &&
           (messages[index].tag != tag_of(sent) || !has_part_in(index) || ended_ahead(index))) {
      ++index;
    }
    now.current = index < op.count ? index : now.next;
    const Header expected = header_of(messages[now.current]);
    if (index < op.count && sent.signature.type == expected.signature.type &&
        sent.bytes == expected.bytes) {
      return true;
    }
    if (stripe == 0) {
      args.device_status->mismatches[op.peer % kMaxGpuRanks] = {expected, sent};
      report_failure(*args.device_status, op.peer + 1);
    }
    return false;
  }
};

TUTTI_DEVICE bool has_failed(const P2pArgs& args, bool asks_host) {
  if (asks_host && is_aborted(*args.device_status)) mark_failed(*args.device_status);
  return GpuAtomic(args.state->failed).load(kRelaxed) != 0;
}

template <Space kTo, Space kFrom>
TUTTI_DEVICE void run_planned(int count) {
  uint32_t most = 0;
  for (int i = 0; i < count; ++i) most = std::max(most, moves_to(kTo)[i].bytes);
  if (most > 0) run_moves<kTo, kFrom, 1>(count, most);
}

// One thread's part.
class SendRecv {
 public:
  TUTTI_DEVICE SendRecv(Block block, const P2pArgs& args, const KernelOp* ops,
                        const KernelMessage* messages)
      : block_(block), args_(args), ops_(ops), messages_(messages) {}

  TUTTI_DEVICE void run() {
    if (thread_ < watchers_) {
      const Stripe own = stripe(thread_);
      own.state = {own.stripe < own.op.stripes ? StripeState::queued : StripeState::ended};
    }
    // The last warp is at most one piece behind, so two lists of posts take turns.
    for (uint32_t half = 0;; half ^= 1) {
      Post* const posts = shared<Post[2][kMaxP2pOps]>()[half];
      const bool moves = thread_ < workers_ && await_pieces();
      if (moves) {
        run_planned<Space::scratch, Space::user>(sending_);
        run_planned<Space::user, Space::scratch>(watchers_ - sending_);
        if (thread_ < watchers_) posts[thread_] = stripe(thread_).advance();
      }
      if (!sync_any(moves)) break;
      const int watcher = thread_ - workers_;
      if (watcher >= 0 && watcher < watchers_) stripe(watcher).post(posts[watcher]);
    }
    if (thread_ < watchers_) stripe(thread_).give_up();
    if (!args_.may_wait || !sync_any(failed_)) return;
    for (int watcher = sending_; watcher < watchers_; ++watcher) stripe(watcher).poison_output();
    if (thread_ == 0) hold_stream(*args_.device_status);
  }

 private:
  // About a launch, and about a millisecond: a report crosses PCIe.
  static constexpr uint64_t kIdleNanoseconds = 30'000;
  static constexpr uint32_t kPollsBetweenReports = 1024;

  // A gate copies slowly, so it first gives the peers about that time of a launch to come.
  static constexpr uint32_t kPollsBeforeGateCopies = 32;

  enum class Vote { done, waiting, ready };

  TUTTI_DEVICE Stripe stripe(int watcher) const {
    const int each = args_.stripes_a_block;
    const KernelOp& op = ops_[watcher / each];
    return {args_,
            op,
            watcher < sending_,
            messages_ + op.first,
            block_.index() * each + watcher % each,
            shared<StripeState[kMaxP2pOps]>()[watcher]};
  }

  // For all workers. True once some copies are listed, and false where there will be none.
  TUTTI_DEVICE bool await_pieces() {
    const auto any = [&](bool mine) { return sync_any_of_first(workers_, mine); };
    for (;; spin_pause()) {
      if (args_.is_gate) [[unlikely]] {
        if (!any(thread_ < watchers_ && !stripe(thread_).meet_peer())) return false;
        if (gate_polls_++ < kPollsBeforeGateCopies) continue;
      }
      // Also before the first piece, which may be the output of a call that failed.
      const bool checks = polls_ % kPollsBetweenReports == 0;
      const bool reports = polls_++ > 0 && checks;
      const Vote vote = thread_ < watchers_ ? poll(reports) : Vote::done;
      failed_ = checks && any(thread_ == kLanes && has_failed(args_, reports || args_.polls_abort));
      if (failed_) return false;
      if (any(vote == Vote::ready)) return true;
      if (!any(vote == Vote::waiting)) return false;
    }
  }

  TUTTI_DEVICE Vote poll(bool reports) const {
    const Stripe own = stripe(thread_);
    moves_to(own.sends ? Space::scratch : Space::user)[own.sends ? thread_ : thread_ - sending_] =
        own.plan();
    StripeState& state = own.state;
    if (state.phase == StripeState::ended) return Vote::done;
    if (state.phase == StripeState::moving) return Vote::ready;
    const uint64_t now = nanoseconds();
    if (state.idle_since == 0) state.idle_since = now;
    if (!args_.may_wait)
      return now - state.idle_since < kIdleNanoseconds ? Vote::waiting : Vote::done;
    if (reports) own.report(static_cast<float>(now - state.idle_since) * 1e-9F);
    return Vote::waiting;
  }

  Block block_;
  const P2pArgs& args_;
  const KernelOp* ops_;
  const KernelMessage* messages_;
  int thread_ = static_cast<int>(thread_index());
  int workers_ = static_cast<int>(block_threads()) - kLanes;
  int watchers_ = args_.ops * args_.stripes_a_block;
  int sending_ = args_.sending * args_.stripes_a_block;  // so many watchers come first
  uint32_t polls_ = 0;
  uint32_t gate_polls_ = 0;
  bool failed_ = false;
};

TUTTI_DEVICE void run_send_recv(Block block, const P2pArgs& args, const KernelOp* ops,
                                const KernelMessage* messages) {
  SendRecv(block, args, ops, messages).run();
}

}  // namespace tutti::cuda_tl
