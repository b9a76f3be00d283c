// Sends and receives. A thread of the first warp watches each op's stripe, and the block copies a
// piece for all that are ready. Nothing waits for one op, so no cycle of waits can form.
#pragma once

#include "tl/cuda/device/collective.h"
#include "tl/cuda/device/copy.h"
#include "tl/cuda/p2p/buffers.h"

namespace tutti::cuda_tl {

// What an op's thread keeps between barriers.
struct Watch {
  enum Phase : uint32_t { queued, waiting, moving, ended } phase;
  bool has_moved;
  Progress progress;
  uint64_t idle_since;  // 0 until a look has found nothing to do
};

struct Watches {
  Watch each[kMaxP2pOps];
};

// One op's stripe, for the thread that watches it.
class Stripe {
 public:
  TUTTI_DEVICE Stripe(const Round& round, const KernelOp& op, bool sends,
                      const KernelMessage* messages, uint32_t stripe, Watch& watch)
      : round_(round),
        leg_(op),
        sends_(sends),
        messages_(messages + op.first),
        stripe_(stripe),
        watch_(watch),
        now_(watch.progress),
        saved_(round.own->saved[sends ? 1 : 0][op.peer][stripe % kMaxStripes]) {}

  // The next piece's copy, if it can go now.
  TUTTI_DEVICE Move plan() const {
    if (watch_.phase == Watch::queued) take_turn();
    if (watch_.phase != Watch::waiting || !(sends_ ? claim_slot() : find_piece())) return {};
    watch_.phase = Watch::moving;
    const KernelMessage& message = messages_[now_.current];
    const size_t at = stripe_ * piece_of(message) + now_.at;
    const uint32_t bytes = clip(message.bytes, at, piece_of(message));
    if (sends_) return {slot(*leg_.theirs, round_.rank, leg_.peer), message.data + at, bytes};
    return {message.data + at, slot(*round_.own, leg_.peer, round_.rank), bytes};
  }

  // A barrier has followed the copy.
  TUTTI_DEVICE void commit() const {
    if (watch_.phase != Watch::moving) return;
    P2pBuffers::Flags& flags = leg_.theirs->flags[round_.rank][stripe_];
    Shared(sends_ ? flags.filled : flags.freed).store(++now_.steps, kRelease);
    watch_.phase = Watch::waiting;
    watch_.has_moved = true;
    watch_.idle_since = 0;
    const KernelMessage& message = messages_[now_.current];
    now_.at += leg_.stripes * piece_of(message);
    if (stripe_ * piece_of(message) + now_.at < message.bytes) return;
    now_.at = 0;
    if (now_.current == now_.next) {
      ++now_.next;
    } else {
      saved_.ended_ahead[now_.current / 32] |= 1U << now_.current % 32;
      ++now_.ahead;
    }
    seek();
  }

  TUTTI_DEVICE void give_up() const {
    if (watch_.phase == Watch::ended) return;
    if (watch_.phase != Watch::queued) saved_.progress = now_;
    if (!round_.tells_host) return;
    DeviceStatus::Outcome& outcome = round_.device_status->outcomes[way_index(leg_.peer, sends_)];
    Shared(watch_.phase == Watch::queued ? outcome.awaits_turn : outcome.awaits_peer)
        .store(1, kRelaxed);
    if (watch_.has_moved) Shared(outcome.moved).store(1, kRelaxed);
  }

  // For all threads, after a failure: fills this stripe of a receive's messages with ones.
  TUTTI_DEVICE void poison_output(uint32_t thread, uint32_t threads) const {
    for (uint32_t index = 0; !sends_ && stripe_ < leg_.stripes && index < leg_.count; ++index) {
      const KernelMessage& message = messages_[index];
      const size_t piece = piece_of(message);
      for (size_t at = stripe_ * piece; at < message.bytes; at += leg_.stripes * piece)
        poison({message.data + at, least(piece, message.bytes - at)}, thread, threads);
    }
  }

  TUTTI_DEVICE void report(float waited) const {
    report_stall(
        *round_.device_status, watch_.phase == Watch::queued ? DeviceStatus::kOwnEntry : leg_.peer,
        messages_[now_.next].tag, sends_ ? TUTTI_SEND : TUTTI_RECV, {waited, leg_.timeout});
  }

 private:
  TUTTI_DEVICE static size_t piece_of(const KernelMessage& message) {
    return message.piece_tiles * kTileBytes;
  }
  TUTTI_DEVICE static Header header_of(const KernelMessage& message) {
    return message_header(message.tag, message.type, message.bytes);
  }
  TUTTI_DEVICE bool has_part_in(uint32_t index) const {
    return stripe_ * piece_of(messages_[index]) < messages_[index].bytes;
  }
  TUTTI_DEVICE bool ended_ahead(uint32_t index) const {
    return now_.ahead > 0 && (saved_.ended_ahead[index / 32] >> index % 32 & 1) != 0;
  }
  TUTTI_DEVICE P2pBuffers::Flags& own_flags() const {
    return round_.own->flags[leg_.peer][stripe_];
  }

  TUTTI_DEVICE std::byte* slot(P2pBuffers& room, int sender, int receiver) const {
    return room.slots + size_t{leg_.share} * (sender < receiver ? sender : sender - 1) +
           (stripe_ * kMessageSlots + now_.steps % kMessageSlots) * leg_.slot_bytes;
  }

  // The op before may be in a kernel on another stream, and this one may have ended in an earlier
  // launch.
  TUTTI_DEVICE void take_turn() const {
    const uint64_t latest = Local(saved_.ticket).load(kAcquire);
    if (latest + 1 < leg_.ticket) return;
    watch_.phase = leg_.ticket != 0 && latest >= leg_.ticket ? Watch::ended : Watch::waiting;
    if (watch_.phase == Watch::ended) return;
    watch_.idle_since = 0;
    now_ = saved_.progress;
    seek();
  }

  // Goes on to the first message that this stripe has still to move, or ends the op.
  TUTTI_DEVICE void seek() const {
    for (; now_.next < leg_.count; ++now_.next) {
      if (ended_ahead(now_.next)) {
        saved_.ended_ahead[now_.next / 32] &= ~(1U << now_.next % 32);
        --now_.ahead;
      } else if (has_part_in(now_.next)) {
        return;
      }
    }
    watch_.phase = Watch::ended;
    saved_.progress = {now_.steps};
    if (leg_.ticket != 0) Local(saved_.ticket).store(leg_.ticket, kRelease);
  }

  TUTTI_DEVICE bool claim_slot() const {
    if (now_.steps - Shared(own_flags().freed).load(kAcquire) >= kMessageSlots) return false;
    now_.current = now_.next;
    leg_.theirs->flags[round_.rank][stripe_].headers[now_.steps % kMessageSlots] =
        header_of(messages_[now_.current]);
    return true;
  }

  // Stripe 0 has a part in every message, so it alone reports a mismatch. Others wait for that.
  TUTTI_DEVICE bool find_piece() const {
    if (Shared(own_flags().filled).load(kAcquire) <= now_.steps) return false;
    if (now_.at > 0) return true;
    const Header sent = own_flags().headers[now_.steps % kMessageSlots];
    uint32_t index = now_.next;
    while (index < leg_.count &&
           (messages_[index].tag != tag_of(sent) || !has_part_in(index) || ended_ahead(index))) {
      ++index;
    }
    now_.current = index < leg_.count ? index : now_.next;
    const Header expected = header_of(messages_[now_.current]);
    if (index < leg_.count && sent.signature.type == expected.signature.type &&
        sent.bytes == expected.bytes) {
      return true;
    }
    if (stripe_ == 0) {
      round_.device_status->mismatches[leg_.peer] = {expected, sent};
      report_failure(*round_.device_status, leg_.peer + 1);
    }
    return false;
  }

  const Round& round_;
  const KernelOp& leg_;
  bool sends_;
  const KernelMessage* messages_;
  uint32_t stripe_;
  Watch& watch_;
  Progress& now_;
  P2pBuffers::Saved& saved_;
};

TUTTI_DEVICE bool has_failed(const Round& round, bool asks_host) {
  if (asks_host && Shared(round.device_status->abort).load(kRelaxed) != 0)
    mark_failed(*round.device_status);
  return Local(round.own->failed).load(kRelaxed) != 0;
}

template <Space kTo, Space kFrom, class Block>
TUTTI_DEVICE void run_planned(Block block, int count) {
  uint32_t most = 0;
  for (int i = 0; i < count; ++i) {
    const uint32_t bytes = block.shared_mem().moves[static_cast<int>(kTo)][i].bytes;
    most = bytes > most ? bytes : most;
  }
  if (most > 0) run_moves<kTo, kFrom>(block, count, most);
}

template <class Block>
TUTTI_DEVICE void run_messages(Block block, const Round& round, const KernelOp* ops,
                               const KernelMessage* messages) {
  // About a launch, and about a millisecond: a report crosses PCIe.
  constexpr uint64_t kPatientNanoseconds = 30'000;
  constexpr uint32_t kLooksBetweenReports = 1024;
  Watch* const watches = block.template shared<Watches>().each;
  const int each = round.stripes_a_block;
  const int watchers = round.ops * each;
  const int sending = round.sending * each;
  const auto stripe = [&](int watcher) {
    return Stripe(round, ops[watcher / each], watcher < sending, messages,
                  block.index() * each + watcher % each, watches[watcher]);
  };
  block.each([&](int watcher) {
    if (watcher >= watchers) return;
    const bool exists = block.index() * each + watcher % each < ops[watcher / each].stripes;
    watches[watcher] = {exists ? Watch::queued : Watch::ended};
  });

  uint32_t news = 0;
  for (uint32_t looks = 0;; ++looks) {
    const bool reports = looks > 0 && looks % kLooksBetweenReports == 0;
    news = block.join([&](int watcher) -> uint32_t {
      // Also before the first piece, which may be the output of a call that failed.
      if (watcher == kLanes && (reports || looks == 0))
        return has_failed(round, reports || round.polls_abort) ? kFailed : 0U;
      if (watcher >= watchers) return 0;
      const bool sends = watcher < sending;
      block.shared_mem().moves[static_cast<int>(sends ? Space::scratch : Space::user)]
                              [sends ? watcher : watcher - sending] = stripe(watcher).plan();
      Watch& watch = watches[watcher];
      if (watch.phase == Watch::ended) return 0;
      if (watch.phase == Watch::moving) return kReady;
      const uint64_t now = block.nanoseconds();
      if (watch.idle_since == 0) watch.idle_since = now;
      if (!round.may_wait) return now - watch.idle_since < kPatientNanoseconds ? kMore : 0U;
      if (reports) stripe(watcher).report(static_cast<float>(now - watch.idle_since) * 1e-9F);
      return kMore;
    });
    if (news == 0 || (news & kFailed)) break;
    if (!(news & kReady)) {
      block.pause();
      continue;
    }
    run_planned<Space::scratch, Space::user>(block, sending);
    run_planned<Space::user, Space::scratch>(block, watchers - sending);
    block.sync();
    block.each([&](int watcher) {
      if (watcher < watchers) stripe(watcher).commit();
    });
  }
  block.each([&](int watcher) {
    if (watcher < watchers) stripe(watcher).give_up();
  });
  if (!(news & kFailed) || !round.may_wait) return;
  block.each([&](uint32_t thread) {
    for (int watcher = sending; watcher < watchers; ++watcher)
      stripe(watcher).poison_output(thread, block.threads());
  });
}

}  // namespace tutti::cuda_tl
