// Stands in for the peers whose headers the build did not find.
#include "common/errors.h"
#include "compare/backend.h"
#include "compare/mpi_launch.h"

namespace tutti::perftest::compare {

#ifndef TUTTI_PEER_NCCL
std::unique_ptr<Backend> make_nccl(const BackendContext&) { throw Failure("built without nccl.h"); }
std::unique_ptr<Backend> make_nccl_with_windows(const BackendContext& context) {
  return make_nccl(context);
}
#endif

#ifndef TUTTI_PEER_UCC
std::unique_ptr<Backend> make_ucc(const BackendContext&) { throw Failure("built without ucc.h"); }
#endif

#ifndef TUTTI_PEER_MPI
std::unique_ptr<Backend> make_mpi(const BackendContext&) {
  throw Failure("built without Open MPI's mpi.h");
}
std::unique_ptr<Backend> make_tutti_through_mpi(const BackendContext& context) {
  return make_mpi(context);
}
tutti_team_options_t start_mpi() { return tutti_team_defaults(); }
void finish_mpi() {}
#endif

}  // namespace tutti::perftest::compare
