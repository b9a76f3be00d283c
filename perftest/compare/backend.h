// A library under comparison, as the one timing loop sees it.
#pragma once

#include <tutti/tutti.h>

#include <memory>
#include <span>
#include <stdexcept>
#include <string>

#include "common/device.h"
#include "common/team.h"

namespace tutti::perftest::compare {

// What all backends are given alike.
struct BackendContext {
  World& world;
  Device& device;
  Placement placement;
  bool tutti_registers = false;
  bool calls_aside = false;  // some calls will come on the GPU's second stream
};

// A library has no such collective or type. All ranks throw it alike, before anything is sent.
struct Unsupported : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Making one involves no other rank, and throws the reason if the library cannot take part here.
class Backend {
 public:
  virtual ~Backend() = default;
  virtual std::string version() const = 0;

  virtual Allocation allocate(Device& device, size_t bytes) { return device.allocate(bytes); }
  // These two are collective. Closing is not the destructor's job, as it would hang after a
  // failure on one rank.
  virtual void open(std::span<const Bytes> buffers) = 0;
  virtual void close() = 0;

  // Has tutti_call's meaning. A reduction is a sum, and bcast alone is in place. May throw a
  // Unsupported.
  virtual void call(const tutti_call_t& call, tutti_stream_t stream) = 0;
  // Runs while this rank waits elsewhere, for a library that moves data only when asked to.
  virtual void progress() {}
  // What the latest call ran as, if the library tells.
  virtual std::string choice() const { return ""; }
  // Throws an error that a queued call met.
  virtual void check_errors() {}
};

using MakeBackend = std::unique_ptr<Backend> (*)(const BackendContext& context);

std::unique_ptr<Backend> make_tutti(const BackendContext& context);
std::unique_ptr<Backend> make_empty_kernel(const BackendContext& context);
std::unique_ptr<Backend> make_nothing(const BackendContext& context);
std::unique_ptr<Backend> make_nccl(const BackendContext& context);
std::unique_ptr<Backend> make_nccl_with_windows(const BackendContext& context);
std::unique_ptr<Backend> make_ucc(const BackendContext& context);
std::unique_ptr<Backend> make_mpi(const BackendContext& context);
std::unique_ptr<Backend> make_tutti_through_mpi(const BackendContext& context);

}  // namespace tutti::perftest::compare
