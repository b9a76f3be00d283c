#include "tl/nccl/channel.h"

#include "core/hand_over.h"
#include "tl/nccl/deadlines.h"

namespace tutti::nccl {
namespace {

// Holds a stream until the host has seen that the steps before it went well.
class Gate {
 public:
  void queue(Gpu& gpu, HandOverFlags& on_device, tutti_stream_t stream) {
    const WordOp ops[] = {on_device.post(1), on_device.await(), on_device.clear()};
    used_ = true;
    call_service().wake(Need::spin);
    gpu.signal(stream, ops);
  }

  Need serve(HandOverFlags& flags, Health& health) {
    if (std::atomic_ref(flags.posted).load() == 0) return used_ ? Need::poll : Need::watch;
    if (attempt([&] { health.check(); }).failed) {
      if (!failed_at_) failed_at_ = Clock::now();
      if (Clock::now() < *failed_at_ + kHeadStart) return Need::poll;
    }
    std::atomic_ref(flags.posted) = 0;
    std::atomic_ref(flags.served) = 1;
    return Need::spin;
  }

 private:
  std::atomic<bool> used_ = false;
  std::optional<Clock::time_point> failed_at_;
};

// In pinned memory.
struct Page {
  Vigil::Words vigil;
  HandOverFlags gate;
};

class NcclChannel final : public Channel {
 public:
  NcclChannel(const Method& method, TeamContext& team)
      : method_(method),
        team_(team),
        pin_(team.gpu->pin(page_.get(), sizeof(Page))),
        scratch_(team),
        backlog_(*team.gpu, team.whole->timeline),
        replays_(*team.gpu),
        communicator_(team, team.rank, team.size, team.settings.max_sms) {
    scratch_.reserve(1);
  }

  Task open(const Gather& gather) { return communicator_.open(gather, method_.warm_up); }

  void enqueue(const Exchange& exchange, const Launch& launch) {
    const bool captured = launch.ticket == 0;
    auto& [words, gate] = *static_cast<Page*>(pin_.get());
    // A step of a larger call would send on whatever a failed step had left.
    if (team_.whole != &team_) gate_.queue(*team_.gpu, gate, launch.stream);
    captured ? replays_.begin(words, launch) : backlog_.begin(launch);
    communicator_.use(
        [&](const Handle& nccl) { method_.queue(nccl, exchange, scratch_, launch.stream); });
    if (captured) return replays_.end(launch.stream);
    std::shared_ptr<Marker> end = backlog_.end(launch.stream);
    if (team_.whole == &team_) team_.timeline.offer_marker(std::move(end));
  }

  Need serve() override {
    Page& page = *reinterpret_cast<Page*>(page_.get());
    const Need need = gate_.serve(page.gate, team_.health);
    if (!interval_.due()) return need;
    try {
      backlog_.look(team_.health);
      replays_.look(page.vigil, team_.health);
    } catch (...) {
      team_.health.fail_by_current();
    }
    communicator_.watch();
    return need;
  }

  Task close() override {
    communicator_.close();
    co_return;
  }

 private:
  const Method& method_;
  TeamContext& team_;
  Mapping page_ = map_pages(sizeof(Page));
  Pin pin_;
  Scratch scratch_;
  Backlog backlog_;
  Replays replays_;
  Gate gate_;
  Patience interval_;
  Communicator communicator_;
};

}  // namespace

Task open_channel_for(const Method& method, TeamContext& team, std::unique_ptr<Channel>& channel) {
  std::unique_ptr<NcclChannel> opened;
  const Parcel made = attempt([&] { opened = std::make_unique<NcclChannel>(method, team); });
  co_await team.control.agree("memory for NCCL", made);
  const Gather gather = std::bind_front(&Control::gather, &team.control);
  co_await opened->open(gather);
  channel = std::move(opened);
  // An aborted NCCL kernel leaves garbage, and does not tell the kernels behind it.
  team.doubts.expect_steps();
}

Marks enqueue(Channel& channel, const Exchange& exchange, const Launch& launch) {
  static_cast<NcclChannel&>(channel).enqueue(exchange, launch);
  return {};
}

}  // namespace tutti::nccl
