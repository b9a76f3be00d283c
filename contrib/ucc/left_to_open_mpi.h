// Calls that the drop-in refuses, so that Open MPI runs them. It falls back on each rank by itself,
// so all ranks have to find the same.
#pragma once

#include "handles.h"

namespace tutti::ucc {

bool is_left_to_open_mpi(const tutti_call_t& call, bool blocks, const ucc_team& team);

}  // namespace tutti::ucc
