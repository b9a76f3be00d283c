// UCX's lists of transports and modules: "all", "a,b" or "^a,b".
#pragma once

#include <string>
#include <string_view>

namespace tutti::ucx {

// The list that allows what `list` does, less the comma-separated `names`. Empty if that is
// nothing.
std::string without(std::string_view list, std::string_view names);

}  // namespace tutti::ucx
