// The send/recv kernel. A thread of the first warp watches each op's stripe, and the block copies a
// piece for all that are ready. Nothing waits for one op, so no cycle of waits can form.
#pragma once

#include "core/transport/epilogue_body.h"
#include "tl/cuda/device/copy.h"
#include "tl/cuda/p2p/buffers.h"

namespace tutti::cuda_tl {

// What an op's thread keeps between barriers.
struct StripeState {
  enum Phase : uint32_t { queued, waiting, moving, ended } phase;
  bool has_moved;
  Progress progress;
  uint64_t idle_since;  // 0 until a look has found nothing to do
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
  P2pBuffers::Saved& saved = args.own->saved[sends ? 1 : 0][op.peer][stripe % kMaxStripes];

  // The next piece's copy, if it can go now.
  TUTTI_DEVICE Move plan() const {
    if (state.phase == StripeState::queued) try_to_start();
    if (state.phase != StripeState::waiting || !(sends ? claim_slot() : find_piece())) return {};
    state.phase = StripeState::moving;
    const KernelMessage& message = messages[now.current];
    const size_t at = stripe * piece_of(message) + now.at;
    const uint32_t bytes = clip(message.bytes, at, piece_of(message));
    if (sends) return {slot(*op.theirs, args.rank, op.peer), message.data + at, bytes};
    return {message.data + at, slot(*args.own, op.peer, args.rank), bytes};
  }

  // A barrier has followed the copy.
  TUTTI_DEVICE void commit() const {
    if (state.phase != StripeState::moving) return;
    P2pBuffers::Flags& flags = op.theirs->flags[args.rank][stripe];
    Signal(sends ? flags.filled : flags.freed).post(++now.steps);
    state.phase = StripeState::waiting;
    state.has_moved = true;
    state.idle_since = 0;
    const KernelMessage& message = messages[now.current];
    now.at += op.stripes * piece_of(message);
    if (stripe * piece_of(message) + now.at < message.bytes) return;
    now.at = 0;
    if (now.current == now.next) {
      ++now.next;
    } else {
      saved.ended_ahead[now.current / 32] |= 1U << now.current % 32;
      ++now.ahead;
    }
    seek();
  }

  TUTTI_DEVICE void give_up() const {
    if (state.phase == StripeState::ended) return;
    if (state.phase != StripeState::queued) saved.progress = now;
    if (!args.tells_host) return;
    DeviceStatus::Outcome& outcome = args.device_status->outcomes[op_index(op.peer, sends)];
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
                 state.phase == StripeState::queued ? DeviceStatus::kOwnEntry : op.peer,
                 messages[now.next].tag, sends ? TUTTI_SEND : TUTTI_RECV, {waited, op.timeout});
  }

 private:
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
  TUTTI_DEVICE P2pBuffers::Flags& own_flags() const { return args.own->flags[op.peer][stripe]; }

  TUTTI_DEVICE std::byte* slot(P2pBuffers& buffers, int sender, int receiver) const {
    return buffers.slots + size_t{op.share} * (sender < receiver ? sender : sender - 1) +
           (stripe * kP2pSlots + now.steps % kP2pSlots) * op.slot_bytes;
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
    seek();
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
    saved.progress = {now.steps};
    if (op.ticket != 0) GpuAtomic(saved.ticket).store(op.ticket, kRelease);
  }

  TUTTI_DEVICE bool claim_slot() const {
    if (now.steps - Signal(own_flags().freed).read() >= kP2pSlots) return false;
    now.current = now.next;
    op.theirs->flags[args.rank][stripe].headers[now.steps % kP2pSlots] =
        header_of(messages[now.current]);
    return true;
  }

  // Stripe 0 has a part in every message, so it alone reports a mismatch. Others wait for that.
  TUTTI_DEVICE bool find_piece() const {
    if (Signal(own_flags().filled).read() <= now.steps) return false;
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
      args.device_status->mismatches[op.peer] = {expected, sent};
      report_failure(*args.device_status, op.peer + 1);
    }
    return false;
  }
};

TUTTI_DEVICE bool has_failed(const P2pArgs& args, bool asks_host) {
  if (asks_host && is_aborted(*args.device_status)) mark_failed(*args.device_status);
  return GpuAtomic(args.own->failed).load(kRelaxed) != 0;
}

template <Space kTo, Space kFrom>
TUTTI_DEVICE void run_planned(int count) {
  uint32_t most = 0;
  for (int i = 0; i < count; ++i) most = std::max(most, moves_to(kTo)[i].bytes);
  if (most > 0) run_moves<kTo, kFrom>(count, most);
}

TUTTI_DEVICE void run_send_recv(Block block, const P2pArgs& args, const KernelOp* ops,
                                const KernelMessage* messages) {
  // About a launch, and about a millisecond: a report crosses PCIe.
  constexpr uint64_t kIdleNanoseconds = 30'000;
  constexpr uint32_t kPollsBetweenReports = 1024;
  // What a watcher votes for its stripe.
  constexpr uint32_t kWaiting = 2;
  constexpr uint32_t kReady = 4;

  StripeState* const states = shared<StripeState[kMaxP2pOps]>();
  const int each = args.stripes_a_block;
  const int watchers = args.ops * each;
  const int sending = args.sending * each;
  const int thread = static_cast<int>(thread_index());
  const auto stripe = [&](int watcher) {
    const KernelOp& op = ops[watcher / each];
    const uint32_t index = block.index() * each + watcher % each;
    return Stripe{args, op, watcher < sending, messages + op.first, index, states[watcher]};
  };
  const auto poll = [&](uint32_t polls) -> uint32_t {
    const bool reports = polls > 0 && polls % kPollsBetweenReports == 0;
    // Also before the first piece, which may be the output of a call that failed.
    if (thread == kLanes && (reports || polls == 0))
      return has_failed(args, reports || args.polls_abort) ? kFailed : 0;
    if (thread >= watchers) return 0;
    const bool sends = thread < sending;
    moves_to(sends ? Space::scratch : Space::user)[sends ? thread : thread - sending] =
        stripe(thread).plan();
    StripeState& state = states[thread];
    if (state.phase == StripeState::ended) return 0;
    if (state.phase == StripeState::moving) return kReady;
    const uint64_t now = nanoseconds();
    if (state.idle_since == 0) state.idle_since = now;
    if (!args.may_wait) return now - state.idle_since < kIdleNanoseconds ? kWaiting : 0;
    if (reports) stripe(thread).report(static_cast<float>(now - state.idle_since) * 1e-9F);
    return kWaiting;
  };

  if (thread < watchers) {
    const bool exists = block.index() * each + thread % each < ops[thread / each].stripes;
    states[thread] = {exists ? StripeState::queued : StripeState::ended};
  }
  uint32_t votes = 0;
  for (uint32_t polls = 0;; ++polls) {
    votes = sync_votes(poll(polls));
    if (votes == 0 || (votes & kFailed)) break;
    if (!(votes & kReady)) {
      spin_pause();
      continue;
    }
    run_planned<Space::scratch, Space::user>(sending);
    run_planned<Space::user, Space::scratch>(watchers - sending);
    sync_block();
    if (thread < watchers) stripe(thread).commit();
  }
  if (thread < watchers) stripe(thread).give_up();
  if (!(votes & kFailed) || !args.may_wait) return;
  for (int watcher = sending; watcher < watchers; ++watcher) stripe(watcher).poison_output();
}

}  // namespace tutti::cuda_tl
