// The functions of libtutti that the drop-in calls, which load it at the first call.
//
// A preloaded library's dependencies come ahead of the program's. The system's libstdc++ would so
// take the place of a newer one, such as conda's, and PyTorch could not be imported.
#include <dlfcn.h>

#include "status.h"

namespace {

void* symbol_of(const char* name) {
  static void* const library = [] {
    void* const handle = dlopen("libtutti.so.0", RTLD_NOW);
    if (!handle) tutti::drop_in::fail(ncclSystemError, "cannot load Tutti: ", dlerror());
    return handle;
  }();
  if (void* const symbol = dlsym(library, name)) return symbol;
  tutti::drop_in::fail(ncclSystemError, "libtutti.so.0 is older than the drop-in, and lacks ",
                       name);
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses, readability-inconsistent-declaration-parameter-name)
#define TUTTI_LOADED(Result, name, arguments, ...)                                    \
  Result name(__VA_ARGS__) {                                                          \
    static const auto function = reinterpret_cast<decltype(&name)>(symbol_of(#name)); \
    return function arguments;                                                        \
  }
#define TUTTI_STATUS(...) TUTTI_LOADED(tutti_status_t, __VA_ARGS__)

TUTTI_LOADED(const char*, tutti_last_error, (), void)
TUTTI_LOADED(const char*, tutti_version, (), void)
TUTTI_LOADED(int, tutti_statistics_wanted, (), void)
TUTTI_LOADED(int32_t, tutti_team_rank, (team), const tutti_team_t* team)
TUTTI_LOADED(int32_t, tutti_team_size, (team), const tutti_team_t* team)
TUTTI_LOADED(void, tutti_request_free, (request), tutti_request_t* request)
TUTTI_STATUS(tutti_id_create, (id), tutti_id_t* id)
TUTTI_STATUS(tutti_id_create_for_hosts, (interface, id), const char* interface, tutti_id_t* id)
TUTTI_STATUS(tutti_team_create_async, (options, team, formed), const tutti_team_options_t* options,
             tutti_team_t** team, tutti_request_t** formed)
TUTTI_STATUS(tutti_team_prepare_async, (team, memory, prepared), tutti_team_t* team,
             tutti_memory_t memory, tutti_request_t** prepared)
TUTTI_STATUS(tutti_team_connect, (team, peers, count, memory), tutti_team_t* team,
             const int32_t* peers, size_t count, tutti_memory_t memory)
TUTTI_STATUS(tutti_team_destroy, (team), tutti_team_t* team)
TUTTI_STATUS(tutti_team_abort, (team), tutti_team_t* team)
TUTTI_STATUS(tutti_team_status, (team), const tutti_team_t* team)
TUTTI_STATUS(tutti_allgather, (team, input, output, count, type, stream), tutti_team_t* team,
             const void* input, void* output, int64_t count, tutti_type_t type,
             tutti_stream_t stream)
TUTTI_STATUS(tutti_call, (team, call, stream), tutti_team_t* team, const tutti_call_t* call,
             tutti_stream_t stream)
TUTTI_STATUS(tutti_prepare, (team, calls, count, request), tutti_team_t* team,
             const tutti_call_t* calls, size_t count, tutti_request_t** request)
TUTTI_STATUS(tutti_start, (request, stream), tutti_request_t* request, tutti_stream_t stream)
TUTTI_STATUS(tutti_wait, (request), tutti_request_t* request)
TUTTI_STATUS(tutti_alloc, (device, bytes, data), int32_t device, size_t bytes, void** data)
TUTTI_STATUS(tutti_free, (data), void* data)
TUTTI_STATUS(tutti_register, (team, data, bytes, registration), tutti_team_t* team, void* data,
             size_t bytes, tutti_registration_t** registration)
TUTTI_STATUS(tutti_deregister_local, (team, registration), tutti_team_t* team,
             tutti_registration_t* registration)
TUTTI_STATUS(tutti_copy, (pieces, count), const tutti_piece_t* pieces, size_t count)
// NOLINTEND(bugprone-macro-parentheses, readability-inconsistent-declaration-parameter-name)
