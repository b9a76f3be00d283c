#include "report/trace.h"

#include <algorithm>

#include "support/json.h"

namespace tutti {
namespace {

// One rank's being late for one collective, which all that waited for it have noted.
using Lateness = std::tuple<std::string, int, bool, uint64_t>;
Lateness lateness_of(const RecordFile& record, const RecordedWait& wait) {
  return {record.id, wait.peer, wait.replayed, wait.number};
}

// Waits for the same rank in the same call end together, so the ranks need no common clock.
void align_clocks(std::vector<RecordFile>& records) {
  std::map<Lateness, uint64_t> ends;
  for (RecordFile& record : records) {
    std::vector<int64_t> shifts;
    for (const RecordedWait& wait : record.waits) {
      if (const auto known = ends.find(lateness_of(record, wait)); known != ends.end())
        shifts.push_back(static_cast<int64_t>(known->second - wait.ended));
    }
    std::ranges::sort(shifts);
    for (RecordedWait& wait : record.waits) {
      wait.ended += shifts.empty() ? 0 : shifts[shifts.size() / 2];
      if (wait.number != 0) ends.emplace(lateness_of(record, wait), wait.ended);
    }
  }
}

class TraceWriter {
 public:
  explicit TraceWriter(const std::vector<RecordFile>& records) {
    for (const RecordFile& record : records) {
      writers_[{record.id, record.rank}] = &record;
      for (const RecordedWait& wait : record.waits) origin_ = std::min(origin_, start_of(wait));
    }
    // A rank goes by its number in its largest team.
    std::vector<const RecordFile*> by_size;
    by_size.reserve(writers_.size());
    for (const auto& [key, record] : writers_) by_size.push_back(record);
    std::ranges::stable_sort(by_size, std::greater(), &RecordFile::size);
    for (const RecordFile* record : by_size) row_of(*record, record->rank);
    for (const RecordFile* record : by_size) add_waits(*record);
  }

  std::string text() {
    for (size_t row = 0; row < rows_.size(); ++row) write_row(rows_[row], row + 1);
    return fmt::format("{{\"displayTimeUnit\": \"ns\", \"traceEvents\": [\n{}\n]}}\n",
                       join(events_, ",\n"));
  }

 private:
  struct Slice {
    std::string name;
    std::string team;
    std::string call;
    uint64_t start;
    uint64_t end;
    std::vector<uint64_t> arrows;
    bool is_late;  // then its arrows leave it
  };
  struct Row {
    std::string name;
    std::vector<Slice> slices;
  };

  static uint64_t start_of(const RecordedWait& wait) {
    return wait.ended - std::min(wait.ended, wait.nanoseconds);
  }

  // One that has left no record gets a row for that team alone.
  size_t row_of(const RecordFile& in, int rank) {
    const auto writer = writers_.find({in.id, rank});
    const RecordFile* const own = writer != writers_.end() ? writer->second : nullptr;
    const std::string key =
        own && !own->job_rank.empty() ? own->job_rank : fmt::format("{} {}", in.id, rank);
    const auto [place, is_new] = row_by_key_.emplace(key, rows_.size());
    if (!is_new) return place->second;
    const std::string where = own && !own->ranks.empty() ? own->ranks.front().place : "no record";
    rows_.push_back({fmt::format("rank {} ({})", rank, where)});
    return place->second;
  }

  void add_waits(const RecordFile& record) {
    for (const RecordedWait& wait : record.waits) {
      const std::string call = wait.replayed      ? wait.call + " in a graph"
                               : wait.number == 0 ? wait.call
                                                  : fmt::format("{} {}", wait.call, wait.number);
      const size_t cause = row_of(record, wait.peer);
      Slice slice{fmt::format("waits for {}", rows_[cause].name),
                  record.team,
                  call,
                  start_of(wait),
                  wait.ended,
                  {++arrows_},
                  false};
      rows_[row_of(record, record.rank)].slices.push_back(slice);

      std::vector<Slice>& late = rows_[cause].slices;
      const auto [known, is_new] = late_slices_.emplace(lateness_of(record, wait), late.size());
      if (is_new || wait.number == 0) {
        slice.name = "late for " + wait.call;
        slice.is_late = true;
        late.push_back(slice);
      } else {
        late[known->second].start = std::min(late[known->second].start, slice.start);
        late[known->second].arrows.push_back(arrows_);
      }
    }
  }

  std::string microseconds(uint64_t time) const {
    return fmt::format("{:.3f}", static_cast<double>(time - origin_) / 1e3);
  }

  void add_name(std::string_view what, size_t row, size_t lane, const std::string& name) {
    events_.push_back(
        fmt::format(R"({{"ph": "M", "name": "{}", "pid": {}, "tid": {}, "args": {{"name": {}}}}})",
                    what, row, lane, Json(name).dump()));
  }

  // Slices of one track must not overlap, so a row has as many as it needs.
  void write_row(Row& row, size_t pid) {
    add_name("process_name", pid, 0, row.name);
    std::ranges::stable_sort(row.slices, {}, &Slice::start);
    std::map<size_t, uint64_t> busy_until;  // by track
    for (const Slice& slice : row.slices) {
      const auto free = std::ranges::find_if(
          busy_until, [&](const auto& each) { return each.second < slice.start; });
      const size_t track = free != busy_until.end() ? free->first : rows_.size() + ++tracks_;
      if (free == busy_until.end()) add_name("thread_name", pid, track, "waits");
      busy_until[track] = slice.end;

      const auto place = [&](uint64_t time) {
        return fmt::format(R"("pid": {}, "tid": {}, "ts": {})", pid, track, microseconds(time));
      };
      events_.push_back(fmt::format(R"({{"ph": "X", "name": {}, {}, "dur": {}, "args": {}}})",
                                    Json(slice.name).dump(), place(slice.start),
                                    microseconds(origin_ + slice.end - slice.start),
                                    Json{{"team", slice.team}, {"call", slice.call}}.dump()));
      // An arrow has to run forwards in time, and to begin and end within its slices.
      for (const uint64_t arrow : slice.arrows) {
        events_.push_back(fmt::format(
            R"({{"ph": "{}", "name": "delays", "cat": "wait", "id": {}, "bp": "e", {}}})",
            slice.is_late ? 's' : 'f', arrow,
            place(slice.is_late ? slice.start : slice.end - (slice.end - slice.start) / 100)));
      }
    }
  }

  std::map<std::pair<std::string, int>, const RecordFile*> writers_;
  std::map<std::string, size_t> row_by_key_;
  std::vector<Row> rows_;
  std::map<Lateness, size_t> late_slices_;
  uint64_t origin_ = UINT64_MAX;
  uint64_t arrows_ = 0;
  size_t tracks_ = 0;
  std::vector<std::string> events_;
};

}  // namespace

std::string trace_of(std::vector<RecordFile> records) {
  align_clocks(records);
  return TraceWriter(records).text();
}

}  // namespace tutti
