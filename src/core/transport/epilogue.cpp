#include "core/transport/epilogue.h"

#include "core/transport/transport.h"

namespace tutti {
namespace {

// Joins outputs that lie side by side, and launches when it has no more room.
class Batch {
 public:
  Batch(const TeamView& team, tutti_stream_t stream, const RankCheck& check,
        uint64_t* alarm = nullptr)
      : team_(team), stream_(stream), epilogue_{team.device.status_on_device(), check, alarm} {}

  void add(Extent output) {
    if (output.bytes == 0) return;
    if (epilogue_.count > 0) {
      Extent& last = epilogue_.outputs[epilogue_.count - 1];
      if (last.data + last.bytes == output.data) {
        last.bytes += output.bytes;
        return;
      }
    }
    if (epilogue_.count == Epilogue::kMaxOutputs) launch();
    epilogue_.outputs[epilogue_.count++] = output;
  }

  void launch() {
    team_.info.platform.launch_epilogue(team_, stream_, epilogue_);
    // Those that follow only poison, and hear of a failure as this one has.
    epilogue_.check.posts = epilogue_.check.compares = false;
    epilogue_.count = 0;
  }

 private:
  const TeamView& team_;
  tutti_stream_t stream_;
  Epilogue epilogue_;
};

}  // namespace

void queue_epilogue(const TeamView& team, tutti_stream_t stream, std::span<const Extent> outputs,
                    const RankCheck& check) {
  Batch batch(team, stream, check);
  for (const Extent each : outputs) batch.add(each);
  batch.launch();
}

void queue_epilogue(const TeamView& team, tutti_stream_t stream, const Exchange& exchange,
                    const RankCheck& check, uint64_t* alarm) {
  Batch batch(team, stream, check, alarm);
  exchange.for_each_output(team.info.rank, [&](Extent each) { batch.add(each); });
  batch.launch();
}

}  // namespace tutti
