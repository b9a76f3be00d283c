#include "tl/ucx/allow_list.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <vector>

#include "support/text.h"

namespace tutti::ucx {

std::string without(std::string_view list, std::string_view names) {
  if (list == "all") list = "^";
  const bool denies = list.starts_with('^');
  std::vector<std::string_view> entries = tutti::split(list.substr(denies ? 1 : 0), ",");
  const std::vector<std::string_view> unwanted = tutti::split(names, ",");
  // An entry may be written "\name", which no alias matches, or "name:aux".
  std::erase_if(entries, [&](std::string_view entry) {
    if (entry.starts_with('\\')) entry.remove_prefix(1);
    return std::ranges::count(unwanted, entry.substr(0, entry.find(':'))) > 0;
  });
  if (denies) entries.insert(entries.end(), unwanted.begin(), unwanted.end());
  return fmt::format("{}{}", denies ? "^" : "", fmt::join(entries, ","));
}

}  // namespace tutti::ucx
