#include "tests/mpi/case.h"

namespace tutti::test {

void MpiCase::SetUp() {
  MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  MPI_Comm_set_name(comm, "case");
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  MPI_Comm_rank(comm, &rank);
  MPI_Comm_size(comm, &size);
}

void MpiCase::expect_statistics(const std::vector<std::string>& patterns) {
  testing::internal::CaptureStderr();
  MPI_Comm_free(&comm);
  const std::string printed = testing::internal::GetCapturedStderr();
  if (rank != 0 || patterns.empty()) return;
  if (size == 1 || std::getenv("OMPI_MCA_coll_tutti_max_teams")) {
    EXPECT_THAT(printed, testing::HasSubstr("handed back to Open MPI"));
    EXPECT_THAT(printed, testing::Not(testing::HasSubstr("tutti: team")));
    return;
  }
  for (const std::string& each : patterns) EXPECT_THAT(printed, testing::ContainsRegex(each));
}

void MpiCase::TearDown() {
  // The others would wait for this rank for ever.
  if (HasFatalFailure()) MPI_Abort(MPI_COMM_WORLD, 1);
  if (comm == MPI_COMM_NULL) return;
  expect_statistics(IsSkipped() ? std::vector<std::string>{}
                                : std::vector<std::string>{"/.* calls"});
}

}  // namespace tutti::test

int main(int count, char** arguments) {
  int level = 0;
  int rank = 0;
  MPI_Init_thread(&count, &arguments, MPI_THREAD_MULTIPLE, &level);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  // After MPI_Init, as programs do.
  tutti::test::use_device(rank);
  GTEST_FLAG_SET(brief, rank != 0);
  testing::InitGoogleTest(&count, arguments);
  const int status = RUN_ALL_TESTS();
  MPI_Finalize();
  return status;
}
