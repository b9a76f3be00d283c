// What the operating system hands out: file descriptors, mappings and shared libraries.
#pragma once

#include <dlfcn.h>
#include <tutti/tutti.h>

#include <map>
#include <memory>
#include <string>
#include <utility>

namespace tutti {

class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int number() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_ = -1;
};

struct Unmap {
  size_t bytes;
  void operator()(std::byte* data) const;
};
using Mapping = std::unique_ptr<std::byte, Unmap>;

// Zeroed pages of this process alone.
Mapping map_pages(size_t bytes);

// Zeroed memory with no name, which vanishes with its last user. Every page is reserved and the
// size is sealed, so touching it cannot raise SIGBUS.
Descriptor create_segment(size_t bytes);
Mapping map_segment(const Descriptor& segment, size_t bytes);

uint64_t random_word();

// Where a symbolic link leads; "" if that cannot be read.
std::string link_target(const std::string& path);

// The environment variables whose names begin with `prefix`.
using EnvironmentVariables = std::map<std::string, std::string>;
EnvironmentVariables environment(std::string_view prefix = "");

// A library that is loaded at run time, so that Tutti starts where it is missing. It is never
// unloaded, as it may leave threads and exit handlers behind.
class SharedLibrary {
 public:
  // Throws `status` with `message`, whose "{}" stands for the loader's own.
  SharedLibrary(const char* file, tutti_status_t status, std::string_view message, int flags = 0);

  // Becomes a pointer to whichever function it is assigned to.
  struct Symbol {
    void* address;
    template <class Function>
    operator Function*() const {
      return reinterpret_cast<Function*>(address);
    }
  };
  // Where the library lacks it, `find` gives null, and `get` throws.
  Symbol find(const char* name) const { return {dlsym(handle_, name)}; }
  Symbol get(const char* name) const;

 private:
  std::string file_;
  tutti_status_t status_;
  void* handle_;
};

// Declares `name`, which points to the function `symbol` of the SharedLibrary `library` that is in
// scope. The extra step lets a header's macros, as cuda.h's, pick the symbol's version first.
#define TUTTI_QUOTE(symbol) #symbol
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define TUTTI_IMPORT(name, symbol) decltype(&::symbol) name = library.get(TUTTI_QUOTE(symbol))

}  // namespace tutti
