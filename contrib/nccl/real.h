// The real NCCL, for what Tutti does not serve: the library, and a communicator of it beside each
// of the drop-in's that needs one. The calls that Tutti's score map gives to NCCL do not come this
// way.
#pragma once

#include "issue.h"

namespace tutti::drop_in {

// Null where the process has no real library, or that has no such function.
void* find_in_real_library(const char* name);
// Tests put a model in its place.
inline void* (*find_real)(const char* name) = find_in_real_library;

// Throws in place of giving null.
void* real_symbol(const char* name);

template <class Result = ncclResult_t, class... Arguments>
Result call_real(const char* name, Arguments... arguments) {
  return reinterpret_cast<Result (*)(Arguments...)>(real_symbol(name))(arguments...);
}

// Throws for an error, with the real library's message. With a `real` communicator, it waits for
// what is in progress there.
void finish_real(ncclResult_t result, ncclComm_t real = nullptr);

// All ranks have to take part in the start. Where NCCL's function is a local one, they may never
// come, so the wait for them ends.
enum class Asked { by_all_ranks, by_this_rank };
// Starts it, unless it has been.
ncclComm_t real_of(ncclComm& comm, Asked asked);

// For a group of the real library's that is open, and whose end reports any error.
void add_to_real_group(const Call& call, ncclComm_t real);

// These two do nothing where it has not started.
void check_real_state(ncclComm& comm);
void end_real(ncclComm& comm, bool aborts);

// Throws for a window that the real library does not know, and else gives it back.
ncclWindow_t real_window(ncclWindow_t window);

}  // namespace tutti::drop_in

// How tl/nccl, which finds this library under NCCL's name, gets the real one. Null if there is
// none.
extern "C" const char* tutti_real_nccl_path();
