// Knows the non-blocking calls that Open MPI makes for an MPI_Comm_idup. The drop-in refuses them,
// so that Open MPI runs them. It falls back on each rank by itself, so all have to find the same.
#pragma once

#include <tutti/tutti.h>

namespace tutti::ucc {

bool is_step_of_an_idup(const tutti_call_t& call);

}  // namespace tutti::ucc
