// What the drop-in's tests share. As those in tests/device, most are linked with the model and with
// CUDA.
#pragma once

#include <nccl.h>

#include <thread>

#include "tests/device/device.h"
#include "tests/harness/environment.h"

#define ASSERT_NCCL(call) ASSERT_EQ((call), ncclSuccess) << ncclGetLastError(nullptr)
#define EXPECT_NCCL(call) EXPECT_EQ((call), ncclSuccess) << ncclGetLastError(nullptr)

namespace tutti::test {

// The drop-in has no deadline of its own.
class NcclDropIn : public DeviceTest {
  ScopedVariable deadline_{"TUTTI_TIMEOUT", "30"};
  ScopedVariable interface_{"NCCL_SOCKET_IFNAME", "lo"};
};

template <class T>
class DeviceArray {
 public:
  explicit DeviceArray(const std::vector<T>& values)
      : count_(values.size()), memory_(device_memory().allocate(count_ * sizeof(T))) {
    write(values);
  }
  DeviceArray(size_t count, T value) : DeviceArray(std::vector<T>(count, value)) {}

  T* data() const { return reinterpret_cast<T*>(memory_.get()); }
  void write(const std::vector<T>& values) const {
    device_memory().copy(data(), values.data(), count_ * sizeof(T));
  }
  std::vector<T> read() const {
    std::vector<T> values(count_);
    device_memory().copy(values.data(), data(), count_ * sizeof(T));
    return values;
  }

 private:
  size_t count_;
  std::shared_ptr<std::byte> memory_;
};

// Rank `maker` makes it.
inline ncclUniqueId shared_id(Rank& rank, int maker = 0) {
  ncclUniqueId id{};
  if (rank.rank == maker) EXPECT_NCCL(ncclGetUniqueId(&id));
  tutti_team_options_t options = rank.options();
  options.transports = "all";
  const TeamPtr courier = Rank::join(options);
  EXPECT_OK(tutti_bcast(courier.get(), &id, &id, sizeof id, TUTTI_UINT8, maker, kNoStream));
  return id;
}

// Once it is no longer in progress.
inline ncclResult_t outcome_of(ncclComm_t comm) {
  ncclResult_t state = ncclInProgress;
  while (ncclCommGetAsyncError(comm, &state) == ncclSuccess && state == ncclInProgress) sleep_ms(1);
  return state;
}

// Waits for one, as PyTorch's watchdog does.
inline ncclResult_t error_of(ncclComm_t comm) {
  for (int waited = 0; outcome_of(comm) == ncclSuccess && waited < 20'000; ++waited) sleep_ms(1);
  return outcome_of(comm);
}

using CommPtr = std::unique_ptr<ncclComm, decltype(&ncclCommDestroy)>;

inline CommPtr owned(ncclComm_t comm) { return {comm, ncclCommDestroy}; }

inline CommPtr join_nccl(Rank& rank, ncclConfig_t* config = nullptr) {
  ncclComm_t comm = nullptr;
  ncclCommInitRankConfig(&comm, rank.size, shared_id(rank), rank.rank, config);
  if (outcome_of(comm) != ncclSuccess) throw std::runtime_error(ncclGetLastError(nullptr));
  return owned(comm);
}

// Of each rank's `mine`.
inline int sum_over(ncclComm_t comm, int mine) {
  const DeviceArray<int> value(1, mine);
  const auto stream = new_stream();
  EXPECT_NCCL(
      ncclAllReduce(value.data(), value.data(), 1, ncclInt, ncclSum, comm, stream->handle()));
  stream->finish();
  return value.read().front();
}

}  // namespace tutti::test
