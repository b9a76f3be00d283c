// What the drop-in passes to the real NCCL, for which a few functions stand in here.
#include "contrib/nccl/real.h"

#include <fstream>

#include "tests/nccl/client.h"

// NOLINTBEGIN(readability-identifier-naming)
ncclResult_t query_properties(ncclComm_t, int*) asm("ncclCommQueryProperties");
ncclResult_t create_device_comm(ncclComm_t, const int*, int*) asm("ncclDevCommCreate");
ncclResult_t peer_pointer(ncclWindow_t, size_t, int, void**) asm("ncclGetPeerDevicePointer");
ncclResult_t suspend(ncclComm_t, int) asm("ncclCommSuspend");
ncclResult_t resume(ncclComm_t) asm("ncclCommResume");
ncclResult_t memory_statistic(ncclComm_t, int, uint64_t*) asm("ncclCommMemStats");
// NOLINTEND(readability-identifier-naming)

namespace tutti::test {
namespace {

std::atomic<int> real_arrivals = 0;
std::atomic<int> real_communicators = 0;
thread_local int real_group_depth = 0;
thread_local int real_suspension = 0;
thread_local size_t real_elements = 0;  // in the group, each of which takes a microsecond

// A communicator is its rank, and a window the buffer's address.
void* find_in_model(const char* name) {
  const auto address = [](auto function) { return reinterpret_cast<void*>(+function); };
  const auto end = [](const int* comm) { return delete comm, --real_communicators, ncclSuccess; };
  static const std::map<std::string, void*> functions = {
      {"ncclGetVersion", address([](int* version) { return *version = 22907, ncclSuccess; })},
      {"ncclGetUniqueId", address([](ncclUniqueId* id) { return *id = {"real"}, ncclSuccess; })},
      {"ncclCommInitRankConfig",
       address([](int** comm, int size, ncclUniqueId id, int rank, void*) {
         EXPECT_STREQ(id.internal, "real");
         for (++real_arrivals; real_arrivals < size;) sleep_ms(1);
         return *comm = new int(rank), ++real_communicators, ncclSuccess;
       })},
      {"ncclCommDestroy", address(end)},
      {"ncclCommAbort", address(end)},
      {"ncclCommGetAsyncError", address([](const int* comm, ncclResult_t* state) {
         return *state = *comm == 1 ? ncclSystemError : ncclSuccess, ncclSuccess;
       })},
      {"ncclGetErrorString", address([](ncclResult_t) { return "an error"; })},
      {"ncclGetLastError", address([](void*) { return "the network is down"; })},
      {"ncclGroupStart", address([] { return ++real_group_depth, ncclSuccess; })},
      {"ncclGroupEnd", address([] { return --real_group_depth, ncclSuccess; })},
      {"ncclAllReduce",
       address([](void*, void*, size_t count) { return real_elements += count, ncclSuccess; })},
      {"ncclRecv",
       address([](void*, size_t count) { return real_elements += count, ncclSuccess; })},
      {"ncclGroupSimulateEnd", address([](ncclSimInfo_t* info) {
         info->estimatedTime = static_cast<float>(std::exchange(real_elements, 0));
         return --real_group_depth, ncclSuccess;
       })},
      {"ncclCommSuspend",
       address([](void*, int flags) { return real_suspension = flags, ncclSuccess; })},
      {"ncclCommResume", address([](void*) { return real_suspension = 0, ncclSuccess; })},
      {"ncclCommMemStats",
       address([](void*, int, uint64_t* value) { return *value = real_suspension, ncclSuccess; })},
      {"ncclCommQueryProperties",
       address([](const int* comm, int* rank) { return *rank = *comm, ncclSuccess; })},
      {"ncclDevCommCreate", address([](const int* comm, const int* wish, int* made) {
         return *made = *wish + *comm, real_group_depth == 1 ? ncclSuccess : ncclInvalidUsage;
       })},
      {"ncclCommWindowRegister", address([](void*, void* data, size_t, void** window, int) {
         return *window = data, ncclSuccess;
       })},
      {"ncclCommWindowDeregister", address([](void*, void*) { return ncclSuccess; })},
      {"ncclGetPeerDevicePointer", address([](char* window, size_t offset, int, void** found) {
         return *found = window + offset, ncclSuccess;
       })}};
  const auto found = functions.find(name);
  return found == functions.end() ? nullptr : found->second;
}

// The library itself cannot start on the model's GPUs.
const bool kHasModel = (drop_in::find_real = [](const char*) -> void* { return nullptr; });

class NcclDropInWithReal : public NcclDropIn {
  void* (*before_)(const char*) = std::exchange(drop_in::find_real, find_in_model);
  void TearDown() override {
    drop_in::find_real = before_;
    real_arrivals = 0;
    EXPECT_EQ(real_communicators, 0);
  }
};

TEST_F(NcclDropInWithReal, ItStartsAtTheFirstCallThatNeedsItForAllRanksOfTheThread) {
  use_device(0);
  ncclComm_t comms[2];
  ASSERT_NCCL(ncclCommInitAll(comms, 2, nullptr));
  int number = -1;
  EXPECT_NCCL(ncclGetVersion(&number));
  EXPECT_EQ(number, 22907);
  EXPECT_EQ(real_arrivals, 0);
  EXPECT_NCCL(query_properties(comms[1], &number));
  EXPECT_EQ(number, 1);

  ncclGroupStart();
  for (int rank = 0; rank < 2; ++rank) {
    const int wish = 10;
    EXPECT_NCCL(create_device_comm(comms[rank], &wish, &number));
    EXPECT_EQ(number, 10 + rank);
  }
  EXPECT_NCCL(ncclGroupEnd());
  EXPECT_EQ(real_group_depth, 0);
  EXPECT_EQ(real_communicators, 2);
  EXPECT_EQ(outcome_of(comms[1]), ncclSystemError);
  EXPECT_THAT(ncclGetLastError(nullptr), testing::HasSubstr("the network is down"));
  EXPECT_NCCL(ncclCommDestroy(comms[0]));
  EXPECT_NCCL(ncclCommAbort(comms[1]));
}

TEST_F(NcclDropInWithReal, AWindowIsTheRealLibrarys) {
  on_devices(2, [](Rank& rank) {
    const CommPtr comm = join_nccl(rank);
    const DeviceArray<char> buffer(4096, 0);
    ncclWindow_t window = nullptr;
    void* found = nullptr;
    ASSERT_NCCL(ncclCommWindowRegister(comm.get(), buffer.data(), 4096, &window, 0));
    EXPECT_NCCL(peer_pointer(window, 8, 0, &found));
    EXPECT_EQ(found, buffer.data() + 8);
    EXPECT_NCCL(ncclCommWindowDeregister(comm.get(), window));
  });
}

TEST_F(NcclDropInWithReal, SuspensionIsTheRealLibrarys) {
  on_devices(1, [](Rank& rank) {
    const CommPtr comm = join_nccl(rank);
    uint64_t is_suspended = 0;
    EXPECT_NCCL(suspend(comm.get(), 1));
    EXPECT_NCCL(memory_statistic(comm.get(), 1, &is_suspended));
    EXPECT_EQ(is_suspended, 1);
    EXPECT_NCCL(resume(comm.get()));
    EXPECT_NCCL(memory_statistic(comm.get(), 1, &is_suspended));
    EXPECT_EQ(is_suspended, 0);
  });
}

// Were its receive to run, it would be refused for want of a send.
TEST_F(NcclDropInWithReal, ASimulatedGroupGetsTheRealLibrarysEstimateAndRunsNothing) {
  on_devices(1, [](Rank& rank) {
    const CommPtr comm = join_nccl(rank);
    const DeviceArray<int> buffer(100, 0);
    ncclSimInfo_t info = NCCL_SIM_INFO_INITIALIZER;
    ncclGroupStart();
    ncclAllReduce(buffer.data(), buffer.data(), 100, ncclInt32, ncclSum, comm.get(), nullptr);
    ncclRecv(buffer.data(), 7, ncclInt32, 0, comm.get(), nullptr);
    EXPECT_NCCL(ncclGroupSimulateEnd(&info));
    EXPECT_EQ(info.estimatedTime, 107);
    EXPECT_EQ(real_group_depth, 0);
    EXPECT_EQ(ncclGroupEnd(), ncclInvalidUsage);
  });
}

TEST_F(NcclDropIn, WithNoRealLibraryOnlyItsOwnCallsFailAndSayWhy) {
  on_devices(2, [](Rank& rank) {
    const CommPtr comm = join_nccl(rank);
    int number = 0;
    EXPECT_NCCL(ncclGetVersion(&number));
    EXPECT_EQ(number, 23200);
    EXPECT_EQ(create_device_comm(comm.get(), &number, &number), ncclInvalidUsage);
    EXPECT_THAT(ncclGetLastError(nullptr), testing::HasSubstr("needs the real NCCL"));
    ncclSimInfo_t info = NCCL_SIM_INFO_INITIALIZER;
    ncclGroupStart();
    EXPECT_EQ(ncclGroupSimulateEnd(&info), ncclInvalidUsage);
    EXPECT_EQ(sum_over(comm.get(), 1), 2);
  });
}

TEST_F(NcclDropIn, NcclsVariablesPickTheInterfaceAlsoFromItsFile) {
  for (const char* list : {"lo", " l ", "=nothing, lo", "nothing,l"}) {
    const ScopedVariable picks("NCCL_SOCKET_IFNAME", list);
    EXPECT_EQ(drop_in::interface_name(), "lo") << list;
  }
  const std::string path = testing::TempDir() + "nccl-" + std::to_string(getpid()) + ".conf";
  std::ofstream(path) << "# NCCL_SOCKET_IFNAME=lo\n\nNCCL_SOCKET_IFNAME==l\n";
  const ScopedVariable file("NCCL_CONF_FILE", path);
  unsetenv("NCCL_SOCKET_IFNAME");
  ncclUniqueId id;
  EXPECT_EQ(ncclGetUniqueId(&id), ncclInvalidUsage);
  EXPECT_THAT(ncclGetLastError(nullptr), testing::HasSubstr("NCCL_SOCKET_IFNAME is \"=l\""));
  std::remove(path.c_str());
}

TEST_F(NcclDropIn, NcclsVariablesPickWhatIsLogged) {
  const std::string path = testing::TempDir() + "nccl-" + std::to_string(getpid()) + ".log";
  const ScopedVariable file("NCCL_DEBUG_FILE", path);
  for (const auto& [level, subsystems, has_init, has_call] :
       {std::tuple("WARN", "ALL", false, false),
        {"info", "", true, false},
        {"INFO", "net, coll", false, true},
        {"INFO", "^NET", true, true}}) {
    const ScopedVariable debug("NCCL_DEBUG", level);
    const ScopedVariable picks("NCCL_DEBUG_SUBSYS", subsystems);
    drop_in::forget_log_level();
    on_devices(1, [](Rank& rank) { sum_over(join_nccl(rank).get(), 1); });
    std::string lines;
    std::getline(std::ifstream(path), lines, '\0');
    std::remove(path.c_str());
    EXPECT_EQ(lines.find("Init COMPLETE") != std::string::npos, has_init) << subsystems;
    EXPECT_EQ(lines.find("ncclAllReduce: sendbuff") != std::string::npos, has_call) << subsystems;
  }
  drop_in::forget_log_level();
}

}  // namespace
}  // namespace tutti::test
