// The MPI cases again, on real device memory.
#include "tests/gpu/cuda_device.h"
#include "tests/mpi/mpirun.h"

namespace tutti::test {
namespace {

using GpuMpi = DeviceTest;

TEST_F(GpuMpi, EveryCasePasses) {
  if (run({"mpirun", "--version"}).status != 0) GTEST_SKIP() << "there is no mpirun";
  on_processes_under_mps(1, [](Rank& /*only*/) {
    expect_cases_to_pass("mpi_cases_on_gpus", 4, "-Site.*");
    expect_cases_to_pass("mpi_cases_on_gpus", 4, "Site.*",
                         {{"OMPI_MCA_coll_tutti_team_after", "256"}});
  });
}

}  // namespace
}  // namespace tutti::test
