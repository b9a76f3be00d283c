#include "support/os.h"

#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>

#include "support/error.h"
#include "support/sparse_segment.h"

namespace tutti {
namespace {

Mapping map(size_t bytes, int flags, int descriptor) {
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, descriptor, 0);
  if (data == MAP_FAILED) fail_with_errno(fmt::format("map {} bytes", bytes));
  return {static_cast<std::byte*>(data), Unmap{bytes}};
}

}  // namespace

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

void Unmap::operator()(std::byte* data) const { munmap(data, bytes); }

Mapping map_pages(size_t bytes) { return map(bytes, MAP_PRIVATE | MAP_ANONYMOUS, -1); }

Descriptor create_segment(size_t bytes) {
  Descriptor segment = create_sparse_segment(bytes);
  reserve_pages(segment, 0, bytes);
  return segment;
}

Mapping map_segment(const Descriptor& segment, size_t bytes) {
  struct stat facts{};
  if (fstat(segment.number(), &facts) != 0) fail_with_errno("inspect a shared segment");
  if (static_cast<size_t>(facts.st_size) != bytes) {
    fail(TUTTI_ERROR_MISMATCH, "a shared segment has {} bytes, not {}", facts.st_size, bytes);
  }
  return map(bytes, MAP_SHARED, segment.number());
}

uint64_t random_word() {
  uint64_t word = 0;
  if (getentropy(&word, sizeof word) != 0) fail_with_errno("get random bytes");
  return word;
}

std::string link_target(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::read_symlink(path, ignored);
}

EnvironmentVariables environment(std::string_view prefix) {
  EnvironmentVariables all;
  for (char** entry = std::atomic_ref(environ); entry && *entry; ++entry) {
    const std::string_view text = *entry;
    const size_t sign = text.find('=');
    if (text.starts_with(prefix)) all.emplace(text.substr(0, sign), text.substr(sign + 1));
  }
  return all;
}

SharedLibrary::SharedLibrary(const char* file, tutti_status_t status, std::string_view message,
                             int flags)
    : file_(file), status_(status), handle_(dlopen(file, RTLD_NOW | flags)) {
  if (!handle_) fail(status, fmt::runtime(message), dlerror());
}

SharedLibrary::Symbol SharedLibrary::get(const char* name) const {
  if (!find(name).address) fail(status_, "{} lacks {}; upgrade or reinstall it", file_, name);
  return find(name);
}

}  // namespace tutti
