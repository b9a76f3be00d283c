#include "record/record_file.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <climits>
#include <filesystem>
#include <fstream>

#include "support/error.h"
#include "support/json.h"
#include "support/os.h"
#include "support/signal_mask.h"
#include "support/text.h"

namespace tutti {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kRecordFormat = "tutti-record";
constexpr int kRecordVersion = 1;
constexpr size_t kMaxRecordMebibytes = 1;
constexpr size_t kMaxRecords = 16384;

std::string write_rank(const RecordedRank& rank) {
  std::vector<std::string> calls;
  calls.reserve(rank.calls.size());
  for (const RecordedCall& each : rank.calls) {
    calls.push_back(fmt::format(
        R"({{"number": {}, "collective": {}, "count": {}, "type": {}, "op": {}, "root": {}, )"
        R"("memory": {}, "digest": {}}})",
        rank.last - rank.calls.size() + calls.size() + 1, quote(each.collective), each.count,
        quote(each.type), quote(each.op), each.root, quote(each.memory), each.digest));
  }
  return fmt::format(
      R"(    {{"rank": {}, "place": {}, "last": {}, "captured_after": {}, "then": {}, "calls": [)"
      "\n      {}\n    ]}}",
      rank.rank, quote(rank.place), rank.last,
      rank.captured_after ? std::to_string(*rank.captured_after) : "null", quote(rank.then),
      fmt::join(calls, ",\n      "));
}

std::string write_record(const RecordFile& record) {
  std::vector<std::string> ranks(record.ranks.size());
  std::ranges::transform(record.ranks, ranks.begin(), write_rank);
  return fmt::format(
      "{{\n  \"format\": \"{}\",\n  \"version\": {},\n"
      "  \"team\": {}, \"id\": {}, \"size\": {}, \"rank\": {},\n"
      "  \"error\": {},\n  \"ranks\": [\n{}\n  ]\n}}\n",
      kRecordFormat, kRecordVersion, quote(record.team), quote(record.id), record.size, record.rank,
      quote(record.error), fmt::join(ranks, ",\n"));
}

RecordedCall read_recorded_call(const JsonValue& value) {
  RecordedCall call;
  call.collective = lower(value.at("collective").text());
  call.type = lower(value.text_or_empty("type"));
  call.op = lower(value.text_or_empty("op"));
  call.memory = lower(value.text_or_empty("memory"));
  call.count = value.at("count").count();
  call.root = value.number_or("root", 0, INT16_MIN, INT16_MAX);
  if (const auto digest = value.find("digest")) call.digest = digest->count();
  return call;
}

RecordedRank read_rank(const JsonValue& value, int size) {
  RecordedRank rank;
  rank.rank = value.at("rank").number(0, size - 1);
  rank.place = value.text_or_empty("place");
  rank.last = value.at("last").count();
  if (const auto after = value.find("captured_after")) rank.captured_after = after->count();
  rank.then = value.text_or_empty("then");
  const std::vector<JsonValue> calls = value.list("calls");
  if (calls.size() > rank.last) value.refuse(R"(lists more calls than its "last")");
  for (const JsonValue& each : calls) {
    const uint64_t due = rank.last - calls.size() + rank.calls.size() + 1;
    if (each.at("number").count() != due) each.refuse(fmt::format("must be call {}", due));
    rank.calls.push_back(read_recorded_call(each));
  }
  return rank;
}

RecordFile load_record(const std::string& path) try {
  const JsonValue root = JsonValue::load(path, kMaxRecordMebibytes);
  root.expect_format(kRecordFormat, kRecordVersion);
  RecordFile record;
  record.team = root.text_or_empty("team");
  record.id = lower(root.at("id").text());
  record.size = root.at("size").number(1, TUTTI_MOST_RANKS);
  record.rank = root.at("rank").number(0, record.size - 1);
  record.error = root.text_or_empty("error");
  for (const JsonValue& each : root.list("ranks")) {
    record.ranks.push_back(read_rank(each, record.size));
  }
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
  const std::string draft = fmt::format("{}.{:x}.tmp", path, random_word());
  std::error_code ignored;  // the write then fails
  fs::create_directories(folder, ignored);
  const WriteSignalsDropped dropped;
  std::ofstream file(draft);
  file << write_record(record);
  file.close();
  if (file && std::rename(draft.c_str(), path.c_str()) == 0) return;
  const int cause = errno;
  fs::remove(draft, ignored);
  errno = cause;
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
