// Changes what one of UCX's libraries calls, where it has no setting. No other library's calls
// change.
#pragma once

#include <string_view>

namespace tutti::ucx {

// `in_library` is any of its functions. An import that it lacks is passed over.
void redirect_import(const void* in_library, std::string_view import, void* replacement);

}  // namespace tutti::ucx
