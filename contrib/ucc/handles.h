// What UCC's handles point to here.
#pragma once

#include <tutti/tutti.h>
#include <ucc/api/ucc.h>

#include <atomic>
#include <cstdio>
#include <deque>
#include <memory>
#include <mutex>
#include <new>
#include <string>
#include <vector>

namespace tutti::ucc {

struct Request;

// UCC's allgather, as Tutti's bootstrap.
struct OutOfBand {
  ucc_oob_coll_t oob{};
  void* request = nullptr;

  tutti_bootstrap_t bootstrap();
};

using Team = std::unique_ptr<tutti_team_t, decltype(&tutti_team_destroy)>;
using TuttiRequest = std::unique_ptr<tutti_request_t, decltype(&tutti_request_free)>;

// UCC's code has no room for the sentence. Tutti has logged those of a team that failed.
inline ucc_status_t status_of(tutti_status_t status) {
  switch (status) {
    case TUTTI_OK: return UCC_OK;
    case TUTTI_IN_PROGRESS: return UCC_INPROGRESS;
    case TUTTI_ERROR_TIMEOUT: return UCC_ERR_TIMED_OUT;
    case TUTTI_ERROR_MISMATCH:
    case TUTTI_ERROR_PEER: return UCC_ERR_NO_MESSAGE;
    default: break;
  }
  std::fprintf(stderr, "tutti: error: %s\n", tutti_last_error());
  return status == TUTTI_ERROR_UNSUPPORTED ? UCC_ERR_NOT_SUPPORTED
         : status == TUTTI_ERROR_SYSTEM    ? UCC_ERR_NO_RESOURCE
                                           : UCC_ERR_INVALID_PARAM;
}

// For a query of the attributes in `mask`.
inline ucc_status_t answered(uint64_t mask, uint64_t known) {
  return (mask & ~known) == 0 ? UCC_OK : UCC_ERR_NOT_SUPPORTED;
}

// For a function that allocates.
template <class Body>
ucc_status_t guarded(Body body) noexcept {
  try {
    return body();
  } catch (const std::exception&) {
    return UCC_ERR_NO_MEMORY;
  }
}

}  // namespace tutti::ucc

// NOLINTBEGIN(readability-identifier-naming): UCC names them.
struct ucc_lib_config {
  std::string prefix;
};

struct ucc_lib_info {
  std::string prefix;
};

struct ucc_context_config {};

struct ucc_context {
  std::string prefix;
  bool serves_mpi() const { return prefix == "OMPI"; }

  // For teams that are given as a map of its ranks.
  tutti::ucc::OutOfBand out_of_band;
  tutti::ucc::Team everyone{nullptr, tutti_team_destroy};

  std::mutex mutex;
  std::vector<tutti::ucc::Request*> running;
  // Teams that were destroyed before their first call, and whose set-up goes on. Oldest first.
  std::deque<std::unique_ptr<ucc_team>> unused;
};

struct ucc_team {
  // ucc_test_mpi checks an average by the size, which it reads from where UCC's own struct has it.
  std::byte before_size[152 + sizeof(ucc_team_params_t)];
  uint32_t size;

  ucc_context* context;
  tutti::ucc::OutOfBand out_of_band;
  tutti::ucc::Team team{nullptr, tutti_team_destroy};
  tutti::ucc::TuttiRequest formed{nullptr, tutti_request_free};
  tutti::ucc::TuttiRequest prepared{nullptr, tutti_request_free};
  std::atomic<bool> has_calls = false;
  std::atomic<int> running = 0;  // requests
};

// It may outlive its team.
struct ucc_ee {
  tutti_stream_t stream;
  std::mutex mutex;
  std::deque<ucc_coll_req_h> posted;
};
// NOLINTEND(readability-identifier-naming)
