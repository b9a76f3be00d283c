#include "bootstrap/ancestry.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "support/os.h"
#include "support/text.h"

namespace tutti {
namespace {

std::string proc_file(pid_t process, const char* name) {
  std::ostringstream text;
  text << std::ifstream(fmt::format("/proc/{}/{}", process, name)).rdbuf();
  return text.str();
}

std::string proc_link(pid_t process, const char* name) {
  return link_target(fmt::format("/proc/{}/{}", process, name));
}

// In a PID namespace that kept its parent's /proc, getpid() would name some other process there.
pid_t own_id() { return parse_number<pid_t>(link_target("/proc/self")).value_or(0); }

// 0 where that is not known. The line is "pid (name) state parent ...", with any name.
pid_t parent_of(pid_t process) {
  const std::string line = proc_file(process, "stat");
  const auto fields = split(std::string_view(line).substr(line.rfind(')') + 1), " ");
  return fields.size() > 1 ? parse_number<pid_t>(fields[1]).value_or(0) : 0;
}

bool was_started_with(pid_t process, VariableNames names) {
  const std::string variables = '\0' + proc_file(process, "environ");
  return std::ranges::all_of(names, [&](const char* name) {
    const char* const value = std::getenv(name);
    const std::string start = '\0' + std::string(name) + '=';
    const bool found = variables.find(value ? start + value + '\0' : start) != std::string::npos;
    return found == (value != nullptr);
  });
}

pid_t setter_for(pid_t process, VariableNames names) {
  pid_t ancestor = parent_of(process);
  while (ancestor > 0 && was_started_with(ancestor, names)) ancestor = parent_of(ancestor);
  return ancestor;
}

bool descends_from(pid_t process, pid_t ancestor) {
  while (process > 0 && process != ancestor) process = parent_of(process);
  return process == ancestor;
}

}  // namespace

int generations_with(VariableNames names) {
  int count = 0;
  for (pid_t each = own_id(); each > 0 && was_started_with(each, names); each = parent_of(each))
    ++count;
  return count;
}

pid_t setter_of(VariableNames names) { return setter_for(own_id(), names); }

pid_t find_duplicate_process(VariableNames names, pid_t setter) {
  const pid_t self = own_id();
  const std::string program = proc_link(self, "exe");
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc", error), end; !error && entry != end;
       entry.increment(error)) {
    const pid_t other = parse_number<pid_t>(entry->path().filename().string()).value_or(0);
    if (other > 0 && proc_link(other, "exe") == program && was_started_with(other, names) &&
        proc_link(other, "ns/net") == proc_link(self, "ns/net") && !descends_from(other, self) &&
        !descends_from(self, other) && (setter == 0 || setter_for(other, names) == setter)) {
      return other;
    }
  }
  return 0;
}

}  // namespace tutti
