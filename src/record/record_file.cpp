#include "record/record_file.h"

#include <algorithm>
#include <filesystem>

#include "support/error.h"
#include "support/json.h"
#include "support/signal_mask.h"
#include "support/text_file.h"

namespace tutti {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kRecordFormat = "tutti-record";
constexpr int kRecordVersion = 1;
constexpr size_t kMaxRecordBytes = 1 << 20;
constexpr size_t kMaxRecords = 16384;

Json rank_to_json(const RecordedRank& rank) {
  uint64_t number = rank.last - rank.calls.size();
  const auto call_to_json = [&](const RecordedCall& call) -> Json {
    return {{"number", ++number},    {"collective", call.collective},
            {"count", call.count},   {"type", call.type},
            {"op", call.op},         {"root", call.root},
            {"memory", call.memory}, {"digest", call.digest},
            {"fused", call.fused}};
  };
  return {{"rank", rank.rank},
          {"place", rank.place},
          {"last", rank.last},
          {"captured_after", rank.captured_after ? Json(*rank.captured_after) : Json()},
          {"then", rank.then},
          {"calls", Json::list_of(rank.calls, call_to_json)}};
}

Json wait_to_json(const RecordedWait& wait) {
  return {{"call", wait.call},
          {wait.replayed ? "replay" : "number", wait.number},
          {"for", wait.peer},
          {"ended", wait.ended},
          {"ns", wait.nanoseconds}};
}

RecordedWait read_recorded_wait(const Json& value, int size) {
  RecordedWait wait;
  wait.call = lower(value.at("call").text());
  wait.replayed = value.find("replay") != nullptr;
  wait.number = value.at(wait.replayed ? "replay" : "number").count();
  wait.peer = value.at("for").number(0, size - 1);
  wait.ended = value.at("ended").count();
  wait.nanoseconds = value.at("ns").count();
  return wait;
}

RecordedCall read_recorded_call(const Json& value) {
  return {.collective = lower(value.at("collective").text()),
          .type = lower(value.text_or_empty("type")),
          .op = lower(value.text_or_empty("op")),
          .memory = lower(value.text_or_empty("memory")),
          .fused = lower(value.text_or_empty("fused")),
          .count = value.at("count").count(),
          .root = value.number_or("root", 0, INT16_MIN, INT16_MAX),
          .digest = value.find("digest") ? value.at("digest").count() : 0};
}

RecordedRank read_rank(const Json& value, int size) {
  RecordedRank rank{.rank = value.at("rank").number(0, size - 1),
                    .place = value.text_or_empty("place"),
                    .last = value.at("last").count(),
                    .then = value.text_or_empty("then")};
  if (const Json* after = value.find("captured_after")) rank.captured_after = after->count();
  const std::span<const Json> calls = value.list("calls");
  if (calls.size() > rank.last) value.refuse(R"(lists more calls than its "last")");
  for (const Json& each : calls) {
    const uint64_t due = rank.last - calls.size() + rank.calls.size() + 1;
    if (each.at("number").count() != due) each.refuse(fmt::format("must be call {}", due));
    rank.calls.push_back(read_recorded_call(each));
  }
  return rank;
}

RecordFile load_record(const std::string& path) try {
  const Json root = Json::parse(read_text_file(path, kMaxRecordBytes));
  root.expect_format(kRecordFormat, kRecordVersion);
  RecordFile record{.team = root.text_or_empty("team"),
                    .id = lower(root.at("id").text()),
                    .size = root.at("size").number(1, TUTTI_MOST_RANKS),
                    .error = root.text_or_empty("error")};
  record.rank = root.at("rank").number(0, record.size - 1);
  for (const Json& each : root.list("ranks")) record.ranks.push_back(read_rank(each, record.size));
  record.job_rank = lower(root.text_or_empty("job_rank"));
  for (const Json& each : root.list("waits"))
    record.waits.push_back(read_recorded_wait(each, record.size));
  return record;
} catch (const Error& error) {
  fail(TUTTI_ERROR_SETTING, "record \"{}\": {}", path, error.what());
}

void list_records(const std::string& folder, std::vector<std::string>& files) {
  const size_t before = files.size();
  for (const fs::directory_entry& each : fs::directory_iterator(folder)) {
    const std::string name = each.path().filename();
    if (!name.starts_with(kRecordFormat) || !name.ends_with(".json")) continue;
    if (each.is_regular_file()) files.push_back(each.path());
  }
  if (files.size() > before) return;
  fail(TUTTI_ERROR_SETTING,
       "the folder \"{}\" has no {}-*.json; ranks write them to TUTTI_RECORD_DIR", folder,
       kRecordFormat);
}

}  // namespace

void save_record(const RecordFile& record, const std::string& folder) {
  const std::string path =
      fmt::format("{}/{}-{}-{}.json", folder, kRecordFormat, record.id, record.rank);
  const Json root = {
      {"format", kRecordFormat},     {"version", kRecordVersion},
      {"team", record.team},         {"id", record.id},
      {"size", record.size},         {"rank", record.rank},
      {"error", record.error},       {"ranks", Json::list_of(record.ranks, rank_to_json)},
      {"job_rank", record.job_rank}, {"waits", Json::list_of(record.waits, wait_to_json)}};
  std::error_code ignored;  // the write then fails
  fs::create_directories(folder, ignored);
  const WriteSignalsDropped dropped;
  // Not synced: a slow disk must not delay the report of a failure.
  if (!replace_file(path, root.dump() + '\n', /*sync=*/false))
    fail_with_errno(fmt::format("write the record \"{}\"", path));
}

std::vector<RecordFile> load_records(const std::vector<std::string>& paths) {
  std::vector<std::string> files;
  for (const std::string& path : paths) {
    fs::is_directory(path) ? list_records(path, files) : files.push_back(path);
  }
  if (files.size() > kMaxRecords) {
    fail(TUTTI_ERROR_SETTING, "there are {} records, and the limit is {}; name one team's files",
         files.size(), kMaxRecords);
  }
  std::ranges::sort(files);
  std::vector<RecordFile> records(files.size());
  std::ranges::transform(files, records.begin(), load_record);
  return records;
}

}  // namespace tutti
