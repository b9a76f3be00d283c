// Stands between a benchmark and the library, and spoils calls as the variable FAULT says.
#include <tutti/tutti.h>
#include <unistd.h>

#include <cstdlib>
#include <string_view>

// The linker's --wrap gives these names their meaning.
tutti_status_t real_call(tutti_team_t*, const tutti_call_t*,
                         tutti_stream_t) asm("__real_tutti_call");
tutti_status_t faulty_call(tutti_team_t* team, const tutti_call_t* call,
                           tutti_stream_t stream) asm("__wrap_tutti_call");
tutti_status_t real_prepare(tutti_team_t*, const tutti_call_t*, size_t,
                            tutti_request_t**) asm("__real_tutti_prepare");
tutti_status_t faulty_prepare(tutti_team_t* team, const tutti_call_t* calls, size_t count,
                              tutti_request_t** request) asm("__wrap_tutti_prepare");

tutti_status_t faulty_prepare(tutti_team_t* team, const tutti_call_t* calls, size_t count,
                              tutti_request_t** request) {
  const char* const fault = std::getenv("FAULT");
  if (!fault || fault != std::string_view("idle-threads") || gettid() == getpid()) {
    return real_prepare(team, calls, count, request);
  }
  const tutti_call_t barrier = tutti_call_of(TUTTI_BARRIER);
  return real_prepare(team, &barrier, 1, request);
}

tutti_status_t faulty_call(tutti_team_t* team, const tutti_call_t* call, tutti_stream_t stream) {
  // One size alone is spoilt, so that tests can see that the others pass.
  constexpr int64_t kSpoiltCount = 8192;
  const char* const variable = std::getenv("FAULT");
  const std::string_view fault = variable ? variable : "";
  if (fault == "ucc-settings" && std::getenv("UCC_TLS")) return TUTTI_ERROR_SETTING;
  if (fault.find('/') != std::string_view::npos) {  // as "shm/split", or "shm/" for all
    const tutti_status_t status = real_call(team, call, stream);
    if (std::string_view(tutti_team_last_choice(team)).starts_with(fault)) {
      *static_cast<unsigned char*>(call->output.data) ^= 1;
    }
    return status;
  }
  if (call->input.count != kSpoiltCount) return real_call(team, call, stream);

  static int calls = 0;
  const bool first = ++calls == 1;
  if (fault == "idle" || (fault == "idle-later" && !first)) return TUTTI_OK;
  if (fault == "idle-after-3" && calls > 3) return TUTTI_OK;
  static const void* const first_input = call->input.data;
  if (fault == "idle-on-other-buffers" && call->input.data != first_input) return TUTTI_OK;
  const tutti_status_t status = real_call(team, call, stream);
  if (tutti_team_rank(team) != 1) return status;

  auto* const output = static_cast<unsigned char*>(call->output.data);
  const size_t bytes = call->output.count * tutti_type_size(call->output.type);
  if (fault == "flip" || (fault == "flip-first" && first)) output[bytes - 1] ^= 1;
  if (fault == "flip-later" && !first) output[bytes - 1] ^= 1;
  if (fault == "flip-high") output[bytes - 1] ^= 2;  // beyond what a rounding could do
  if (fault == "flip-residual") *static_cast<unsigned char*>(call->norm->new_residual) ^= 1;
  if (fault == "overrun") output[bytes] = 0;
  if (fault == "underrun") output[-1] = 0;
  if (fault == "input") *static_cast<unsigned char*>(call->input.data) ^= 1;
  return status;
}
