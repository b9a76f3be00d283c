// A later release may add topology keys and algorithms. Anything else raises the version, and every
// older version stays readable.
#include "select/tune_file.h"

#include <algorithm>
#include <set>

#include "select/term_checker.h"
#include "support/text_file.h"

namespace tutti {
namespace {

constexpr int kTuneFileVersion = 1;
constexpr size_t kLargestTuneFile = 256 << 10;
constexpr size_t kMaxTuneFileWarnings = 10;
constexpr std::string_view kTopologyPrefix = "topology.";

// Takes the first line off `text`, whichever way it ends.
std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
  text.remove_prefix(line.size());
  text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<size_t>(text.size(), 1));
  return line;
}

class TuneFileReader {
 public:
  TuneFileReader(std::span<const TransportTraits> transports, std::string name)
      : file_{std::move(name)}, entries_(transports, warnings_) {}

  void read(std::string_view text, int number) {
    const std::string_view entry = trim(text);
    if (entry.empty() || entry.front() == '#') return;
    const Variable line{fmt::format("{}, line {}", file_.name, number), std::string(text)};
    check_length(line);
    const size_t equals = std::min(entry.find('='), entry.size());
    const std::string key = lower(trim(entry.substr(0, equals)));
    std::string_view value = entry.substr(std::min(equals + 1, entry.size()));
    value = trim(value.substr(0, value.find('#')));  // in the header, it can only be a comment
    if (!has_version_ || key == "version") {
      read_version(line, key, value);
    } else if (key.starts_with(kTopologyPrefix)) {
      read_topology(line, key.substr(kTopologyPrefix.size()), value);
    } else {
      read_entry(line, key, number);
    }
  }

  void finish(Tuning& tuning) {
    if (!has_version_) {
      fail(TUTTI_ERROR_SETTING, R"({}: it is empty; its first line has to be "version = {}")",
           file_.name, kTuneFileVersion);
    }
    if (const size_t count = warnings_.size(); count > kMaxTuneFileWarnings) {
      warnings_.resize(kMaxTuneFileWarnings);
      warnings_.push_back(
          fmt::format("{}: {} more warnings", file_.name, count - kMaxTuneFileWarnings));
    }
    tuning.warnings.insert(tuning.warnings.begin(), warnings_.begin(), warnings_.end());
    file_.canonical = entries_.finish(file_.name, tuning, /*under=*/true);
    tuning.file = std::move(file_);
  }

 private:
  void read_version(const Variable& line, std::string_view key, std::string_view value) {
    if (std::exchange(has_version_, true)) line.refuse("the version is given twice");
    const auto version = parse_number<uint64_t>(value);
    if (key != "version" || !version || *version == 0) {
      line.refuse(R"(a tuning file begins with "version = {}", not with {})", kTuneFileVersion,
                  locate(line, trim(line.text)));
    }
    if (*version <= kTuneFileVersion) return;
    line.refuse("it has version {}, and this release reads up to {}; upgrade Tutti", *version,
                kTuneFileVersion);
  }

  void read_topology(const Variable& line, const std::string& key, std::string_view value) {
    if (value.empty()) line.refuse(R"({} needs "=" and a value)", locate(line, trim(line.text)));
    if (std::ranges::find(kProfileKeys, key) == kProfileKeys.end()) {
      warnings_.push_back(fmt::format("{}: the topology's key \"{:.60}\" is ignored{}", line.name,
                                      key, did_you_mean(key, kProfileKeys)));
      return;
    }
    const bool is_count = !is_one_of(key, "gpu_model links sharing");
    const auto count = parse_number<uint32_t>(value);
    if (is_count && !count) line.refuse("\"{:.60}\" is not a whole number", value);
    if (!file_.measured_on.emplace(key, is_count ? std::to_string(*count) : value).second)
      line.refuse("{}{} is given twice", kTopologyPrefix, key);
  }

  void read_entry(const Variable& line, const std::string& transport, int number) try {
    if (!entries_.add(line, trim(line.text), number) && lacking_.insert(transport).second) {
      warnings_.push_back(
          fmt::format("{}: this build lacks {}, so its lines are ignored", line.name, transport));
    }
  } catch (const Error& error) {
    if (line.text.find(" #") == line.text.npos && line.text.find("\t#") == line.text.npos) throw;
    fail(TUTTI_ERROR_SETTING, "{} (a comment needs a line of its own, as \"#\" joins terms)",
         error.what());
  }

  TuneFile file_;
  bool has_version_ = false;
  std::vector<std::string> warnings_;
  std::set<std::string> lacking_;  // transports already warned of
  EntryChecker entries_;
};

}  // namespace

void load_tune_file(std::span<const TransportTraits> transports, const std::string& path,
                    Tuning& tuning) {
  const std::string name = fmt::format("tuning file \"{}\"", path);
  std::string text;
  try {
    text = read_text_file(path, kLargestTuneFile);
  } catch (const Error& error) {
    fail(TUTTI_ERROR_SETTING, "{}: {}", name, error.what());
  }
  // Text that is copied from a web page has no-break spaces. Two plain ones keep the columns.
  for (size_t at = 0; (at = text.find("\xC2\xA0", at)) != std::string::npos;)
    text.replace(at, 2, "  ");
  TuneFileReader reader(transports, name);
  std::string_view rest = text;
  for (int number = 1; !rest.empty(); ++number) reader.read(take_line(rest), number);
  reader.finish(tuning);
}

std::string tune_file_header(const Profile& profile) {
  std::string text = fmt::format(
      "# A tuning file for Tutti, which TUTTI_TUNE_FILE loads.\nversion = {}\n\n"
      "# What it was measured on.\n",
      kTuneFileVersion);
  for (const std::string_view key : kProfileKeys) {
    const auto found = profile.find(key);
    if (found != profile.end())
      text += fmt::format("{}{} = {}\n", kTopologyPrefix, key, found->second);
  }
  return text;
}

std::string misfit_of(const TuneFile& file, const Profile& here) {
  const std::string list = differences(file.measured_on, here);
  if (list.empty()) return "";
  return fmt::format(
      "{} was measured on another topology ({}); measure again with tutti_perftest --tune",
      file.name, list);
}

}  // namespace tutti
