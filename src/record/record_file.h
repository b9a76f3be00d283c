// What the flight recorder writes, which docs/reference/file-formats.md specifies. A later release
// may add keys; only a change in the meaning of one raises the version.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "record/waits.h"

namespace tutti {

// Its words are kept as text, so that a later release's are read too.
struct RecordedCall {
  std::string collective;
  std::string type;
  std::string op;      // empty unless it reduces
  std::string memory;  // empty where ranks may mix kinds
  std::string fused;   // empty for a plain call
  uint64_t count = 0;
  int root = 0;
  uint64_t digest = 0;

  bool operator==(const RecordedCall&) const = default;
};

struct RecordedRank {
  int rank = 0;
  std::string place;
  uint64_t last = 0;
  // Replays are not counted, so from there on ranks may number the same call differently.
  std::optional<uint64_t> captured_after;
  std::string then;                 // its latest send or recv, if after its last collective
  std::vector<RecordedCall> calls;  // up to `last`
};

struct RecordFile {
  std::string team;
  std::string id;
  int size = 0;
  int rank = 0;  // the writer
  std::string error;
  std::vector<RecordedRank> ranks;  // the writer, and any that it holds to blame
  std::string job_rank;             // the same in all of the writer's teams, or empty
  std::vector<RecordedWait> waits;  // the writer's latest
};

// Replaces this rank's earlier file of this team, whole or not at all. Makes `folder`.
void save_record(const RecordFile& record, const std::string& folder);

// `paths` are files, or folders of them. Throws TUTTI_ERROR_SETTING.
std::vector<RecordFile> load_records(const std::vector<std::string>& paths);

}  // namespace tutti
