// PMIx is loaded at run time, because linking it would clash with an MPI's own copy.
#include "bootstrap/launcher.h"

#ifdef TUTTI_WITH_PMIX

#include <pmix.h>
#include <unistd.h>

#include <atomic>
#include <cstring>

#include "support/os.h"
#include "support/resources.h"
#include "support/signal_mask.h"

namespace tutti {
namespace {

constexpr const char* kWorkaround =
    "export RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT, or under srun set TUTTI_PORT";

// PMIx_Init sets some of PMIx's own variables, which the program's children would inherit.
void restore_variables(const EnvironmentVariables& before) {
  const EnvironmentVariables now = environment("PMIX_");
  for (const auto& [name, value] : now) {
    if (!before.contains(name)) unsetenv(name.c_str());
  }
  for (const auto& [name, value] : before) {
    if (!now.contains(name) || now.at(name) != value) setenv(name.c_str(), value.c_str(), 1);
  }
}

struct Pmix {
  SharedLibrary library{
      "libpmix.so.2", TUTTI_ERROR_UNSUPPORTED,
      std::string("the ranks are on several hosts, and PMIx cannot be loaded ({}); ") +
          kWorkaround};
  TUTTI_IMPORT(init, PMIx_Init);
  TUTTI_IMPORT(finalize, PMIx_Finalize);
  TUTTI_IMPORT(put, PMIx_Put);
  TUTTI_IMPORT(commit, PMIx_Commit);
  TUTTI_IMPORT(fence, PMIx_Fence_nb);
  TUTTI_IMPORT(get, PMIx_Get);
  TUTTI_IMPORT(error_string, PMIx_Error_string);
  pmix_proc_t self{};
  pid_t owner = getpid();

  Pmix() {
    // Its event library ends a process that has no descriptor to spare.
    require_headroom("PMIx", {.descriptors = 16, .threads = 2, .bytes = size_t{32} << 20});
    const SignalsBlocked for_its_thread;
    const EnvironmentVariables variables = environment("PMIX_");
    const pmix_status_t status = init(&self, nullptr, 0);
    restore_variables(variables);
    if (status != PMIX_SUCCESS) {
      fail(TUTTI_ERROR_UNSUPPORTED, "the launcher's PMIx server does not answer ({}); {}",
           error_string(status), kWorkaround);
    }
  }
  Pmix(Pmix&&) = delete;
  // Not before the process ends: PMIx cannot always start again, as an MPI_Init would need.
  ~Pmix() {
    if (getpid() == owner) finalize(nullptr, 0);
  }
};

const Pmix& pmix() {
  static const Pmix session;
  return session;
}

// Each rank puts its bytes under a new key, and gets all after a fence.
struct PmixGather {
  static constexpr pmix_status_t kFencing = 1;

  // PMIx's thread holds a share until the fence ends, which may be after a deadline.
  struct Fence {
    pmix_info_t collect{};
    std::atomic<pmix_status_t> status = kFencing;
  };

  tutti_status_t start(const void* mine, void* into, size_t length) {
    static std::atomic<int> gathers = 0;
    *fmt::format_to(&key[0], "tutti.{}", gathers++) = '\0';
    all = static_cast<char*>(into);
    bytes = length;
    pmix_value_t value{.type = PMIX_BYTE_OBJECT};
    value.data.bo = {static_cast<char*>(const_cast<void*>(mine)), bytes};
    if (pmix().put(PMIX_GLOBAL, key, &value) != PMIX_SUCCESS || pmix().commit() != PMIX_SUCCESS) {
      return TUTTI_ERROR_SYSTEM;
    }
    fence = std::make_shared<Fence>();
    fmt::format_to(fence->collect.key, "{}", PMIX_COLLECT_DATA);
    fence->collect.value = {.type = PMIX_BOOL, .data = {.flag = true}};
    const auto ended = [](pmix_status_t status, void* share) {
      (*std::unique_ptr<std::shared_ptr<Fence>>(static_cast<std::shared_ptr<Fence>*>(share)))
          ->status = status;
    };
    auto* const share = new std::shared_ptr<Fence>(fence);
    const pmix_status_t status = pmix().fence(nullptr, 0, &fence->collect, 1, ended, share);
    if (status != PMIX_SUCCESS)
      ended(status == PMIX_OPERATION_SUCCEEDED ? PMIX_SUCCESS : status, share);
    return TUTTI_OK;
  }

  tutti_status_t test() const {
    if (fence->status == kFencing) return TUTTI_IN_PROGRESS;
    if (fence->status != PMIX_SUCCESS) return TUTTI_ERROR_PEER;
    pmix_proc_t peer = pmix().self;
    for (peer.rank = 0; peer.rank < size; ++peer.rank) {
      pmix_value_t* value = nullptr;
      if (pmix().get(&peer, key, nullptr, 0, &value) != PMIX_SUCCESS) return TUTTI_ERROR_SYSTEM;
      const bool fits = value->type == PMIX_BYTE_OBJECT && value->data.bo.size == bytes;
      if (fits) std::memcpy(all + peer.rank * bytes, value->data.bo.bytes, bytes);
      if (value->type == PMIX_BYTE_OBJECT) std::free(value->data.bo.bytes);
      std::free(value);
      if (!fits) return TUTTI_ERROR_MISMATCH;
    }
    return TUTTI_OK;
  }

  pmix_rank_t size = 0;
  pmix_key_t key{};
  char* all = nullptr;
  size_t bytes = 0;
  std::shared_ptr<Fence> fence;
};

}  // namespace

tutti_bootstrap_t pmix_bootstrap(int size, std::shared_ptr<void>& context) {
  pmix();
  context = std::make_shared<PmixGather>(PmixGather{static_cast<pmix_rank_t>(size)});
  return {[](void* gather, const void* mine, void* all, size_t bytes) {
            return static_cast<PmixGather*>(gather)->start(mine, all, bytes);
          },
          [](void* gather) { return static_cast<PmixGather*>(gather)->test(); }, context.get()};
}

}  // namespace tutti

#else

tutti_bootstrap_t tutti::pmix_bootstrap(int /*size*/, std::shared_ptr<void>& /*context*/) {
  fail(TUTTI_ERROR_UNSUPPORTED,
       "the ranks are on several hosts, and Tutti was built without PMIx's header; export RANK, "
       "WORLD_SIZE, MASTER_ADDR and MASTER_PORT, or under srun set TUTTI_PORT");
}

#endif
