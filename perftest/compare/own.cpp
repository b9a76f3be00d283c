// The backends that need no peer: Tutti, and the floors under every library.
#include "common/errors.h"
#include "compare/backend.h"

namespace tutti::perftest::compare {
namespace {

class Tutti final : public Backend {
 public:
  explicit Tutti(const BackendContext& context) : context_(context) {}
  std::string version() const override {
    return std::string("Tutti ") + tutti_version() +
           (context_.tutti_registers ? " with registered buffers" : "");
  }

  Allocation allocate(Device& device, size_t bytes) override {
    return context_.tutti_registers ? allocate_registrable(bytes) : device.allocate(bytes);
  }

  void open(std::span<const Bytes> buffers) override {
    team_ = context_.world.make_team("compare");
    if (context_.device.gpu()) check(tutti_team_prepare(team_.get(), TUTTI_MEMORY_CUDA));
    if (!context_.tutti_registers) return;
    for (const Bytes buffer : buffers) register_buffer(team_.get(), buffer);
  }
  void close() override { check(tutti_team_destroy(team_.release())); }

  void call(const tutti_call_t& call, tutti_stream_t stream) override {
    call_once(team_.get(), call, stream);
  }
  std::string choice() const override { return tutti_team_last_choice(team_.get()); }
  void check_errors() override { check(tutti_team_status(team_.get())); }

 private:
  const BackendContext& context_;
  Team team_;
};

class EmptyKernel final : public Backend {
 public:
  explicit EmptyKernel(Gpu& gpu) : gpu_(gpu) {}
  std::string version() const override { return "a kernel that does nothing"; }
  void open(std::span<const Bytes>) override {}
  void close() override {}
  void call(const tutti_call_t&, tutti_stream_t) override { gpu_.launch_empty_kernel(); }

 private:
  Gpu& gpu_;
};

class Nothing final : public Backend {
 public:
  std::string version() const override { return "the writing of a fresh input, and no call"; }
  void open(std::span<const Bytes>) override {}
  void close() override {}
  void call(const tutti_call_t&, tutti_stream_t) override {}
};

}  // namespace

std::unique_ptr<Backend> make_nothing(const BackendContext&) { return std::make_unique<Nothing>(); }

std::unique_ptr<Backend> make_tutti(const BackendContext& context) {
  return std::make_unique<Tutti>(context);
}

std::unique_ptr<Backend> make_empty_kernel(const BackendContext& context) {
  return std::make_unique<EmptyKernel>(*context.device.gpu());
}

}  // namespace tutti::perftest::compare
