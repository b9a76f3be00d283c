// The verbs on calls and requests.
#include "api/boundary.h"

using namespace tutti;

namespace {

// Calls `use` with the call as this release has it.
template <class Use>
void with_call(const tutti_call_t* given, Use use) {
  if (required(given, "call").struct_size == sizeof *given && !given->norm) return use(*given);
  tutti_call_t call = read_struct(given, "call", "tutti_call_of");
  tutti_norm_t norm;
  if (call.norm) call.norm = &(norm = read_struct(call.norm, "norm", "tutti_norm_of"));
  use(call);
}

OwnedRequest prepare(Team& team, const tutti_call_t* calls, size_t count) {
  constexpr size_t kMaxCalls = 65536;
  if (count == 0 || count > kMaxCalls)
    refuse("count is {}, and a request has 1 to {} calls", count, kMaxCalls);
  const size_t stride = required(calls, "call").struct_size;
  OwnedRequest request = team.enqueue().new_request();
  for (size_t i = 0; i < count; ++i) {
    const auto* given = reinterpret_cast<const char*>(calls) + i * stride;
    with_call(reinterpret_cast<const tutti_call_t*>(given),
              [&](const tutti_call_t& call) { team.enqueue().add(*request, call); });
  }
  team.enqueue().seal(*request);
  return request;
}

}  // namespace

tutti_status_t tutti_call(tutti_team_t* team, const tutti_call_t* call, tutti_stream_t stream) {
  return guarded([&] {
    const TeamInUse in_use(team, TeamInUse::kNewWork);
    if (stream == TUTTI_NO_STREAM) {  // NOLINT(*-int-to-ptr)
      with_call(call, [&](const tutti_call_t& read) { in_use->enqueue().run(read); });
    } else {
      in_use->enqueue().start(*prepare(*in_use, call, 1), stream);
    }
  });
}

tutti_status_t tutti_call_async(tutti_team_t* team, const tutti_call_t* call,
                                tutti_request_t** request) {
  return guarded([&] {
    required(request, "request") = nullptr;
    const TeamInUse in_use(team, TeamInUse::kNewWork);
    with_call(call, [&](const tutti_call_t& read) {
      if (OwnedRequest started = in_use->enqueue().start(read))
        *request = give_to_caller(*team, std::move(started));
    });
  });
}

tutti_status_t tutti_probe(tutti_team_t* team, int32_t tag, int32_t* peer) {
  return guarded([&] {
    required(peer, "peer") = -1;
    if (tag < 0) refuse("tag is negative ({})", tag);
    *peer = TeamInUse(team, TeamInUse::kNewWork)->enqueue().probe(tag);
  });
}

tutti_status_t tutti_prepare(tutti_team_t* team, const tutti_call_t* calls, size_t count,
                             tutti_request_t** request) {
  return guarded([&] {
    required(request, "request") = nullptr;
    const TeamInUse in_use(team, TeamInUse::kNewWork);
    *request = give_to_caller(*team, prepare(*in_use, calls, count));
  });
}

tutti_status_t tutti_start(tutti_request_t* request, tutti_stream_t stream) {
  return guarded([&] {
    Request& mine = request_of(request);
    if (!mine.colls.empty() && mine.colls.front().kind != CollOp::Kind::call)
      refuse("a team forms once, and is prepared once; such a request cannot be started again");
    const Gate::Pass pass(mine.handle->new_work);
    if (!pass) refuse("the request's team has been destroyed");
    mine.team->enqueue().start(mine, stream);
  });
}

tutti_status_t tutti_test(tutti_request_t* request) {
  return guarded([&] {
    Request& mine = request_of(request);
    const RequestInUse in_use(mine);
    return mine.team->enqueue().test(mine) ? TUTTI_OK : TUTTI_IN_PROGRESS;
  });
}

tutti_status_t tutti_wait(tutti_request_t* request) {
  return guarded([&] {
    Request& mine = request_of(request);
    const RequestInUse in_use(mine);
    mine.team->enqueue().wait(mine);
  });
}

void tutti_request_free(tutti_request_t* request) {
  guarded([&] {
    if (!request || is_inherited(*reinterpret_cast<Request*>(request)->handle)) return;
    const std::shared_ptr<Team> team = std::move(request_of(request).team);
    team->enqueue().give_back(request_of(request));
  });
}
