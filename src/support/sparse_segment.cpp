#include "support/sparse_segment.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "support/error.h"

namespace tutti {
namespace {

std::string reserving(size_t bytes) {
  return fmt::format("reserve {} bytes of shared memory", bytes);
}

}  // namespace

Descriptor create_sparse_segment(size_t bytes) {
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur) {
    // It would raise SIGXFSZ.
    fail(TUTTI_ERROR_SYSTEM, "cannot {}: a file may have only {} (ulimit -f)", reserving(bytes),
         limit.rlim_cur);
  }
  Descriptor segment(memfd_create("tutti", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!segment || ftruncate(segment.number(), static_cast<off_t>(bytes)) != 0 ||
      fcntl(segment.number(), F_ADD_SEALS, F_SEAL_SHRINK) != 0)
    fail_with_errno(reserving(bytes));
  return segment;
}

void reserve_pages(const Descriptor& segment, size_t offset, size_t bytes) {
  const auto start = static_cast<off_t>(offset);
  while (fallocate(segment.number(), 0, start, static_cast<off_t>(bytes)) != 0) {
    if (errno != EINTR) fail_with_errno(reserving(bytes));
  }
}

void populate_pages(std::byte* data, size_t bytes) {
  constexpr int kPopulateWrite = 23;  // which older headers lack
  const size_t before = reinterpret_cast<uintptr_t>(data) % getpagesize();
  madvise(data - before, before + bytes, kPopulateWrite);
}

bool kernel_may_refuse_pages() {
  const Descriptor setting(open("/proc/sys/vm/overcommit_memory", O_RDONLY | O_CLOEXEC));
  char mode = 0;
  return !setting || read(setting.number(), &mode, 1) != 1 || mode == '2';
}

}  // namespace tutti
