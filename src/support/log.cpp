#include "support/log.h"

#include <fmt/core.h>

#include <array>
#include <cstdio>
#include <set>
#include <string>

#include "support/lock.h"
#include "support/signal_mask.h"

namespace tutti {

void print_line(std::string_view text) {
  const WriteSignalsDropped dropped;
  try {
    std::fputs(fmt::format("tutti: {}\n", text).c_str(), stderr);
  } catch (const std::bad_alloc&) {  // then it may come in several pieces
    std::fprintf(stderr, "tutti: %.*s\n", static_cast<int>(text.size()), text.data());
  }
}

void Log::write(LogLevel level, std::string_view text) const {
  constexpr std::array kLabels = {"", "error", "warning", "info", "debug"};
  if (level <= level_) print_line(fmt::format("{}: {}", kLabels[static_cast<int>(level)], text));
}

void Log::warn_once(std::string_view text) const {
  static auto* const all = new Guarded<std::set<std::string>>;  // threads outlive statics
  const auto said = all->lock();
  if (level_ >= LogLevel::warn && said->emplace(text).second) write(LogLevel::warn, text);
}

}  // namespace tutti
