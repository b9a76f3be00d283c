// Copies the pieces of one peer's and direction's long ops between the GPU and the host: by a copy
// server for an op on a stream, and by CUDA's copies for one that the host runs.
#pragma once

#include <array>

#include "core/progress/progress_thread.h"
#include "core/transport/copy_server.h"
#include "core/transport/piece_queue.h"
#include "core/transport/team_view.h"

namespace tutti {

class PieceCopier {
 public:
  // A team's copiers whose ops their streams have come to. Only the proxy thread uses it.
  using AtWork = std::vector<PieceCopier*>;

  PieceCopier(const TeamView& team, AtWork& at_work) : team_(team), at_work_(at_work) {}

  // Pins what it needs, before each op and on any thread.
  void prepare();
  PieceSlots& slots() const { return *slots_; }

  // For an op that the host runs, beside the network's task.
  Task copy_on_own_stream(PieceQueue& pieces);

  // Queues an op's server. A receive's starts only once data has come.
  void launch(tutti_stream_t stream, bool sends, bool is_in_a_hurry);
  // On the proxy thread. Runs `network`, while `progress` has the pieces copied. A server also
  // copies for the other ops of its `start`, as theirs are behind it in the stream.
  Task serve(PieceQueue& pieces, uint64_t start, Task network);
  Urgency progress();
  // For a failed team, again and again, on any thread.
  void open_gate() { std::atomic_ref(shared_.gate).store(1, std::memory_order_release); }

 private:
  using Mailbox = CopyServer::Mailbox;
  struct Shared {
    Mailbox mailboxes[CopyServer::kBlocks];
    alignas(kCacheLine) uint64_t gate;
  };
  struct Block {
    std::shared_ptr<Piece> piece;  // that it is copying
    bool is_dismissed = false;
  };

  Task copy_in_batches(PieceQueue& pieces);
  Task drop_batch();
  Mailbox::State look_at(int block);
  void order(int block, uint64_t bytes);
  bool give_work(int block, bool is_in_a_hurry);

  const TeamView& team_;
  AtWork& at_work_;
  Lock preparing_;
  std::shared_ptr<PieceSlots> slots_;
  std::atomic<bool> is_prepared_ = false;

  std::unique_ptr<Event> copied_;
  std::vector<std::shared_ptr<Piece>> batch_;

  PieceQueue* pieces_ = nullptr;
  uint64_t start_ = 0;
  size_t turn_ = 0;  // among those at work
  std::array<Block, CopyServer::kBlocks> blocks_;

  // Unpinning waits for the GPU, so it comes before a failed op's pieces give their slots back.
  Mapping page_ = map_pages(sizeof(Shared));
  Shared& shared_ = *reinterpret_cast<Shared*>(page_.get());
  HostRegistration pin_;
};

}  // namespace tutti
