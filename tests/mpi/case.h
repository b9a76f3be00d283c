// Tests that run inside an MPI job, on all of its ranks.
#pragma once

#include <dlfcn.h>
#include <mpi.h>

#include <span>
#include <string>
#include <vector>

#include "tests/device/device.h"
#include "tests/mpi/mpirun.h"

#define ASSERT_MPI(call) ASSERT_EQ((call), MPI_SUCCESS)

// Open MPI decides by itself what it gives to UCC.
#define NEEDS_THE_COMPONENT() \
  if (through_drop_in()) GTEST_SKIP() << "only the component does this"

namespace tutti::test {

// Each case has a communicator of its own. A component that fails to load is silent, so a case
// fails unless that communicator's statistics show calls in Tutti.
class MpiCase : public testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;

  // Frees the communicator, and checks what rank 0 then prints. Where there can be no team, that
  // is only what was handed back.
  void expect_statistics(const std::vector<std::string>& patterns);

  MPI_Comm comm = MPI_COMM_NULL;
  int rank = 0;
  int size = 0;
};

// Ints in any kind of memory.
class Ints {
 public:
  Ints(Memory& memory, const std::vector<int>& values)
      : memory_(memory), count_(values.size()), data_(memory.allocate((count_ + 1) * sizeof(int))) {
    if (count_ > 0) memory.copy(data(), values.data(), count_ * sizeof(int));
  }

  int* data() const { return reinterpret_cast<int*>(data_.get()); }
  // The first `count`, or all.
  std::vector<int> values(size_t count = SIZE_MAX) const {
    std::vector<int> all(std::min(count, count_));
    if (!all.empty()) memory_.copy(all.data(), data(), all.size() * sizeof(int));
    return all;
  }

 private:
  Memory& memory_;
  size_t count_;
  std::shared_ptr<std::byte> data_;
};

inline std::vector<int> ints(int count, const std::function<int(int)>& at) {
  std::vector<int> values(count);
  for (int i = 0; i < count; ++i) values[i] = at(i);
  return values;
}

// The blocking form, or the non-blocking one and its wait.
template <class Blocking, class Started, class... Arguments>
int in_form(bool blocks, Blocking blocking, Started started, Arguments... arguments) {
  if (blocks) return blocking(arguments...);
  MPI_Request request = MPI_REQUEST_NULL;
  const int error = started(arguments..., &request);
  return error == MPI_SUCCESS ? MPI_Wait(&request, MPI_STATUS_IGNORE) : error;
}

// Makes a persistent request. `name` is such as "Bcast", which Open MPI 4.1 has as an extension.
template <class... Arguments>
int init(const std::string& name, MPI_Request* request, Arguments... arguments) {
  void* function = dlsym(RTLD_DEFAULT, ("MPI_" + name + "_init").c_str());
  if (!function) function = dlsym(RTLD_DEFAULT, ("MPIX_" + name + "_init").c_str());
  return reinterpret_cast<int (*)(Arguments..., MPI_Info, MPI_Request*)>(function)(
      arguments..., MPI_INFO_NULL, request);
}

inline int start_and_wait(MPI_Request* request) {
  const int error = MPI_Start(request);
  return error == MPI_SUCCESS ? MPI_Wait(request, MPI_STATUS_IGNORE) : error;
}

// Frees the requests, and counts the teams that end with them, on all ranks.
inline int free_and_count_teams(std::span<MPI_Request> requests) {
  testing::internal::CaptureStderr();
  for (MPI_Request& each : requests) MPI_Request_free(&each);
  const std::string printed = testing::internal::GetCapturedStderr();
  int teams = 0;
  for (size_t at = 0; (at = printed.find(" ranks, as rank", at + 1)) != printed.npos;) ++teams;
  MPI_Bcast(&teams, 1, MPI_INT, 0, MPI_COMM_WORLD);
  return teams;
}

inline int sum_of_ones(MPI_Comm comm, bool blocks = true, int count = 1) {
  std::vector<int> sums(count, 1);
  const int error = in_form(blocks, MPI_Allreduce, MPI_Iallreduce, MPI_IN_PLACE, sums.data(), count,
                            MPI_INT, MPI_SUM, comm);
  return error == MPI_SUCCESS ? sums.back() : -1;
}

inline void for_each_form_and_memory(const std::function<void(bool blocks, Memory&)>& body) {
  for (int each = 0; each < 4; ++each) {
    SCOPED_TRACE(testing::Message() << (each % 2 == 0 ? "blocking" : "non-blocking")
                                    << (each < 2 ? ", host" : ", device"));
    body(each % 2 == 0, each < 2 ? host_memory() : device_memory());
  }
}

}  // namespace tutti::test
