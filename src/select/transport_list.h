// Transports by name, and lists of them such as TUTTI_TLS.
#pragma once

#include "select/tuning.h"

namespace tutti {

// Those of all builds.
inline constexpr auto kTransportNames =
    std::to_array<std::string_view>({"self", "shm", "cuda", "nccl", "ucx", "hier"});

// The index of the transport that `word`, a part of `variable.text`, names. Nothing for a valid
// name that this build lacks; throws TUTTI_ERROR_SETTING for any other.
std::optional<size_t> find_transport(std::span<const TransportTraits> transports,
                                     const Variable& variable, std::string_view word);

// Marks in `tuning` the transports that a list of the form "all", "a,b" or "^a,b" leaves out.
// Returns its canonical spelling.
std::string apply_transport_list(std::span<const TransportTraits> transports, const Variable& list,
                                 Tuning& tuning);

}  // namespace tutti
