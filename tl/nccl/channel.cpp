#include "tl/nccl/channel.h"

#include "tl/nccl/call_check.h"
#include "tl/nccl/deadlines.h"

namespace tutti::nccl {
namespace {

// The handle of cudaStreamPerThread.
constexpr uintptr_t kPerThreadStream = 2;

class NcclChannel final : public Channel {
 public:
  NcclChannel(const Method& method, const TeamView& team)
      : method_(method),
        team_(team),
        pin_(team.device.gpu().pin(page_.get(), sizeof(StreamWatch::Words))),
        scratch_(team),
        check_(team),
        backlog_(team.device.gpu(), team.device.completion()),
        replays_(team.device.gpu()),
        communicator_(team, team.info.rank, team.info.size, team.info.settings.max_sms) {
    scratch_.reserve(1);
  }

  Task open(const Gather& gather) {
    co_await communicator_.open(gather, method_.warm_up, team_.info.may_put_off);
    co_await check_.open();
  }

  void enqueue(const Exchange& exchange, const Launch& launch) {
    const bool captured = launch.ticket == 0;
    captured ? replays_.begin(*static_cast<StreamWatch::Words*>(pin_.get()), launch)
             : backlog_.begin(launch);
    // That handle would mean the stream of NCCL's own thread.
    const bool forks = reinterpret_cast<uintptr_t>(launch.stream) == kPerThreadStream &&
                       communicator_.is_non_blocking();
    Launch aside = launch;
    if (forks) aside.stream = fork(launch.stream, captured);
    communicator_.use(captured, [&](const Handle& nccl) {
      check_.ahead(exchange, aside);
      method_.queue(nccl, exchange, scratch_, aside.stream);
      check_.behind(nccl, exchange, aside);
    });
    if (forks) order(aside.stream, launch.stream);
    captured ? replays_.end(launch.stream) : backlog_.end(launch.stream);
  }

  Urgency progress() override {
    if (!interval_.due()) return Urgency::watch;
    team_.status.fail_on_error([&] {
      backlog_.look(team_.status);
      replays_.look(*reinterpret_cast<StreamWatch::Words*>(page_.get()), team_.status);
    });
    communicator_.watch();
    return Urgency::watch;
  }

  void release_streams() override { communicator_.close(); }

  Task close() override {
    communicator_.close();
    co_return;
  }

 private:
  // A stream that has joined a capture takes nothing else until that ends.
  tutti_stream_t fork(tutti_stream_t from, bool captured) {
    std::unique_ptr<Gpu>& aside = asides_[captured ? 1 : 0];
    if (!aside) aside = team_.device.reopen();
    if (!joint_) joint_ = team_.device.gpu().event();
    order(from, aside->stream());
    return aside->stream();
  }
  void order(tutti_stream_t earlier, tutti_stream_t later) {
    joint_->record(earlier);
    joint_->make_wait(later);
  }

  const Method& method_;
  const TeamView& team_;
  Mapping page_ = map_pages(sizeof(StreamWatch::Words));
  HostRegistration pin_;
  Scratch scratch_;
  CallCheck check_;
  Backlog backlog_;
  Replays replays_;
  std::unique_ptr<Gpu> asides_[2];
  std::unique_ptr<Event> joint_;
  WaitTimer interval_;
  Communicator communicator_;
};

}  // namespace

Task open_channel_for(const Method& method, const TeamView& team,
                      std::unique_ptr<Channel>& channel) {
  const OobMessage made = attempt([&] { channel = std::make_unique<NcclChannel>(method, team); });
  co_await team.oob.agree("memory for NCCL", made);
  const Gather gather = std::bind_front(&Oob::gather, &team.oob);
  co_await static_cast<NcclChannel&>(*channel).open(gather);
}

void enqueue(Channel& channel, const Exchange& exchange, const Launch& launch) {
  static_cast<NcclChannel&>(channel).enqueue(exchange, launch);
}

}  // namespace tutti::nccl
