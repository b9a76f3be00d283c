#include "idup_steps.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>

#include <algorithm>
#include <span>

namespace tutti::ucc {
namespace {

// Python loads Open MPI out of the global scope.
std::span<const char> code_of(const char* function) {
  void* const library = dlopen("libmpi.so.40", RTLD_LAZY | RTLD_NOLOAD);
  void* const first = dlsym(library ? library : RTLD_DEFAULT, function);
  Dl_info info;
  void* symbol = nullptr;
  if (!first || dladdr1(first, &info, &symbol, RTLD_DL_SYMENT) == 0 || !symbol) return {};
  return {static_cast<const char*>(first), static_cast<const ElfW(Sym)*>(symbol)->st_size};
}

// UCC's interface does not tell Open MPI's own calls from the program's, which come from a binding.
bool bypasses(std::span<const char> binding) {
  void* callers[12];
  const int depth = backtrace(callers, std::size(callers));
  return !binding.empty() && std::none_of(callers, callers + depth, [&](const void* each) {
    return each >= binding.data() && each < binding.data() + binding.size();
  });
}

int64_t bytes_in(const tutti_buffer_t& buffer) {
  return std::min<int64_t>(buffer.count, INT32_MAX) *
         static_cast<int64_t>(tutti_type_size(buffer.type));
}

}  // namespace

// The allreduces of an MPI_Comm_idup have no fixed place among the program's calls. On an
// intercommunicator they are reduces and bcasts, each in one order on all ranks, but mixed as it
// happens. So those two need a sequence each.
bool is_step_of_an_idup(const tutti_call_t& call) {
  static const std::span<const char> ibcast = code_of("PMPI_Ibcast");
  static const std::span<const char> iallreduce = code_of("PMPI_Iallreduce");
  if (bytes_in(call.output) > 16) return false;
  if (call.collective == TUTTI_BCAST) return bypasses(ibcast);
  return call.collective == TUTTI_ALLREDUCE && call.output.type == TUTTI_INT32 &&
         (call.op == TUTTI_MIN || call.op == TUTTI_MAX) && bypasses(iallreduce);
}

}  // namespace tutti::ucc
