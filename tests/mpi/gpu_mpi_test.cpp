// The MPI cases again, on real device memory.
#include "tests/gpu/cuda_device.h"
#include "tests/harness/environment.h"
#include "tests/mpi/mpirun.h"

namespace tutti::test {
namespace {

using GpuMpi = DeviceTest;

TEST_F(GpuMpi, EveryCasePasses) {
  if (run({"mpirun", "--version"}).status != 0) GTEST_SKIP() << "there is no mpirun";
  on_processes_under_mps(1, [](Rank& /*only*/) {
    // With a deadline, a kernel that hangs ends by itself, and no rank is killed under MPS.
    const ScopedVariable deadline("TUTTI_TIMEOUT", "15");
    expect_cases_to_pass("mpi_cases_on_gpus", 4, "Results.*:Rules.*");
    expect_cases_to_pass("mpi_cases_on_gpus", 3, "Ahead.*:Site.*",
                         {{"OMPI_MCA_coll_tutti_team_after", "256"}});
  });
}

}  // namespace
}  // namespace tutti::test
