// The calling thread's group. Nothing starts before its outermost end, and a call outside any group
// is a group of one.
//
// One thread may drive all ranks of a communicator. So what can only wait for a peer, such as a
// split, gets a thread for each communicator. The caller does the rest.
#pragma once

#include "issue.h"

namespace tutti::drop_in {

// These give ncclInProgress where a non-blocking communicator has gone on in the background.
ncclResult_t add_call(ncclComm& comm, const Call& call);
ncclResult_t add_init(ncclComm& comm, const ncclUniqueId& id);
// Work that waits for other ranks. A communicator's jobs run in order, and ahead of its calls.
ncclResult_t add_job(ncclComm& comm, std::function<void()> job);
// A call on a communicator of the real library's. It is made at once, in a group of that library's
// which ends with this one.
ncclResult_t add_forwarded(ncclComm_t real, const std::function<void()>& call);
// A destroy or an abort. It comes last, runs in a group that has failed too, and is waited for.
ncclResult_t add_ending(ncclComm& comm, void (*end)(ncclComm&));

// Whatever `add` adds is one group, or a part of the caller's.
ncclResult_t in_group(const std::function<void()>& add);

void note_group_error(ncclResult_t result);

// As `guarded`, for a function whose error fails the group that it is in.
template <class Body>
ncclResult_t guarded_in_group(const char* function, Body body) noexcept {
  const ncclResult_t result = guarded(function, body);
  if (result != ncclSuccess && result != ncclInProgress) note_group_error(result);
  return result;
}

}  // namespace tutti::drop_in
