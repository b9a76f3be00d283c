// `direct` and `split` between registered buffers: one barrier to swap addresses, and one to say
// that the peers' buffers are no longer in use.
#pragma once

#include "tl/cuda/device/barrier.h"
#include "tl/cuda/device/copy.h"
#include "tl/cuda/device/reduce.h"

namespace tutti::cuda_tl {

template <class Self>
TUTTI_DEVICE void send_notes(const Self& self, bool pushes) {
  const KernelArgs& work = self.work;
  self.block.each([&](int peer) {
    if (peer >= self.peers.size) return;
    const auto address = [&](Extent extent, int registration) {
      const uintptr_t shifted =
          reinterpret_cast<uintptr_t>(extent.data) + self.turn.own().shifts[registration][peer];
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      return extent.bytes > 0 ? reinterpret_cast<std::byte*>(shifted) : nullptr;
    };
    const Extent send = self.extents.send(peer);
    self.peers.windows[peer]->notes[self.block.index()][self.peers.rank] = {
        {work.signature, pushes ? self.extents.receive(peer).bytes : send.bytes},
        address(send, work.input_registration),
        address(self.extents.receive(peer), work.output_registration)};
  });
}

// Only block 0 has seen the headers, so each block checks for itself before it touches a peer's
// buffer. On a mismatch it waits for the failure, which some rank's block 0 reports.
template <class Self>
TUTTI_DEVICE bool read_notes(const Self& self, bool splits, bool pushes) {
  const auto& extents = self.extents;
  SharedMem& shared_mem = self.block.shared_mem();
  return all(self.block, [&](int peer) {
    if (peer >= self.peers.size) return true;
    const Note note = self.turn.own().notes[self.block.index()][peer];
    shared_mem.sources[peer] = note.input;
    shared_mem.sinks[peer] = splits || pushes ? note.output : extents.receive(peer).data;
    if (pushes && peer == self.peers.rank && note.output == extents.send(peer).data)
      shared_mem.sinks[peer] = nullptr;  // in place
    const bool same =
        note.header.signature == self.work.signature &&
        note.header.bytes == (splits || pushes ? extents.send(splits ? self.peers.rank : peer)
                                               : extents.receive(peer))
                                 .bytes;
    return same || self.turn.wait(peer, [] { return false; });
  });
}

// False if some rank's buffers are not registered: then all go through the stage.
template <class Reducer, class Self>
TUTTI_DEVICE bool run_zero_copy(Self& self) {
  const auto block = self.block;
  const Peers& peers = self.peers;
  const KernelArgs& work = self.work;
  const bool splits = kReduces<Reducer> && work.protocol() == Protocol::split;
  const bool pushes = work.writes_peers && !splits;
  send_notes(self, pushes);
  const uint32_t news = self.meet(kOtherBuffers, [] {});
  if (news & kFailed) {
    self.withdraw();  // or a late peer would take up the note, and write to a buffer that is reused
    return true;
  }
  if (news & kOtherBuffers) return false;
  if (!read_notes(self, splits, pushes)) return true;

  const auto& extents = self.extents;
  const size_t end = !kReduces<Reducer>
                         ? self.extents.longest()
                         : (splits ? extents.send(peers.rank) : extents.receive(peers.rank)).bytes;
  // A block takes its part in one piece, as far as 32 bits go, and so touches few pages.
  const uint32_t piece = least(round_up(divide_up(end, block.count()), kTileBytes), 64 * kMiB);
  for (size_t at = size_t{block.index()} * piece; at < end; at += size_t{block.count()} * piece) {
    if constexpr (kReduces<Reducer>) {
      reduce<Reducer, Space::user>(block, work, peers.size, splits ? peers.size : 1, at,
                                   clip(end, at, piece));
    } else if (pushes) {
      const Extent input = work.input();
      if (at >= input.bytes) break;
      spread<Space::user>(block, input.data + at, clip(input.bytes, at, piece), peers.size, at);
    } else {
      const Ranks ranks = self.ranks_of(work.only_receive);
      plan_moves<Space::user>(block, peers.size, ranks, [&](int peer) {
        const uint32_t bytes = clip(extents.receive(peer).bytes, at, piece);
        return bytes == 0 ? Move{}
                          : Move{block.shared_mem().sinks[peer] + at,
                                 block.shared_mem().sources[peer] + at, bytes};
      });
      block.sync();
      run_moves<Space::user, Space::scratch>(block, ranks.count, clip(end, at, piece));
      block.sync();
    }
  }
  // Or a peer that is still reading would take this rank's poisoned buffer for its input.
  if (self.meet(0, [] {}) & kFailed) self.withdraw();
  return true;
}

}  // namespace tutti::cuda_tl
