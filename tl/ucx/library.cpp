#ifdef TUTTI_WITH_UCX

#include "tl/ucx/library.h"

#include <sys/eventfd.h>
#include <ucs/config/global_opts.h>
#include <ucs/debug/debug.h>
#include <ucs/debug/log_def.h>

#include <csignal>
#include <cstring>

#include "support/log.h"
#include "support/resources.h"
#include "support/text.h"
#include "tl/ucx/allow_list.h"
#include "tl/ucx/devices.h"
#include "tl/ucx/imports.h"
#include "tl/ucx/sockets.h"
#include "tl/ucx/worker.h"

#define TUTTI_CALL(name) static_cast<decltype(&::name)>(library.get(#name))

namespace tutti::ucx {
namespace {

constexpr unsigned kOldestMinor = 12;

// With room to spare: UCX does not survive every failure to get these.
constexpr Headroom kToStart{.descriptors = 32, .threads = 2, .bytes = 64 * kMiB};

// With one of these, UCP allocates and frees GPU memory whenever it first chooses a protocol, also
// for host memory. That waits for the GPU, on a thread for which a stream may be waiting.
constexpr std::string_view kGpuTransports =
    "cuda,cuda_copy,cuda_ipc,gdr_copy,rc_gda,rocm,rocm_copy,rocm_ipc,rocm_gdr,ze,ze_copy,ze_ipc,"
    "ze_gdr,gaudi,gaudi_gdr";

// UCX logs to stdout by default.
ucs_log_func_rc_t log_to_stderr(const char* /*file*/, unsigned /*line*/, const char* /*function*/,
                                ucs_log_level_t /*level*/,
                                const ucs_log_component_config_t* /*component*/, const char* format,
                                va_list arguments) {
  char text[1024] = "UCX: ";
  const size_t label = std::strlen(text);
  std::vsnprintf(text + label, sizeof text - label, format, arguments);
  // Its destructors unmap peers' GPU memory after CUDA has shut down, which is that error.
  if (!std::string_view(text).ends_with("unrecognized error code 4")) print_line(text);
  return UCS_LOG_FUNC_RC_STOP;
}

// Drops UCX's warnings of what Tutti has set: of a default that no transport in use has taken, as
// TCP's on InfiniBand; of an RDMA port that it cannot open, as in a container; and, in old
// releases, of a denied transport that it lacks.
template <bool kDenies, bool kListsDevices>
ucs_log_func_rc_t filter_log(const char* /*file*/, unsigned /*line*/, const char* /*function*/,
                             ucs_log_level_t /*level*/,
                             const ucs_log_component_config_t* /*component*/, const char* format,
                             va_list arguments) {
  char start[16];
  std::vsnprintf(start, sizeof start, format, arguments);
  const std::string_view subject = std::strstr(format, "not available") ? start : "";
  const bool is_ours = strcasestr(format, "invalid configuration") ||
                       (kDenies && subject.starts_with("transport")) ||
                       (kListsDevices && subject.starts_with("network device"));
  return is_ours ? UCS_LOG_FUNC_RC_STOP : UCS_LOG_FUNC_RC_CONTINUE;
}

// Makes one call of UCX's, which cannot throw, under that filter.
ucs_status_t quietly(const SharedLibrary& library, ucs_log_func_t filter, const auto& call) {
  TUTTI_UCX(ucs_log_pop_handler);
  TUTTI_CALL(ucs_log_push_handler)(filter);
  const ucs_status_t status = call();
  ucs_log_pop_handler();
  return status;
}

const void* library_of(const void* function) {
  Dl_info info{};
  return dladdr(function, &info) != 0 ? info.dli_fbase : nullptr;
}

using Handlers = std::array<const void*, NSIG>;

Handlers signal_handlers() {
  Handlers all{};
  for (int number = 1; number < NSIG; ++number) {
    struct sigaction action{};
    sigaction(number, nullptr, &action);
    all[number] = reinterpret_cast<const void*>(action.sa_handler);
  }
  return all;
}

// As it loads, UCX claims SIGSEGV, SIGHUP and others. Another thread may be installing handlers
// meanwhile, so only UCX's own are undone, and by UCX, which knows what each has replaced.
void give_back_signals(const SharedLibrary& library, const Handlers& before) {
  const decltype(&ucs_debug_disable_signal) disable = library.find("ucs_debug_disable_signal");
  if (!disable) return;
  const Handlers now = signal_handlers();
  for (int number = 1; number < NSIG; ++number) {
    if (now[number] == before[number]) continue;
    if (library_of(now[number]) == library_of(reinterpret_cast<void*>(disable))) disable(number);
  }
}

// Before 1.14, UCX aborts by a stale assertion as it drops a reply to a peer that has died while
// connecting. So such replies, of some hundred bytes each, are leaked instead.
void spare_handshakes(const SharedLibrary& library) {
  struct PendingRequest {  // begins as uct_pending_req_t
    void* progress;
  };
  using Purge = void (*)(PendingRequest*, void*);
  static const Purge purge = library.find("ucp_ep_err_pending_purge");
  static const void* const of_handshake = library.find("ucp_wireup_msg_progress").address;
  const Purge unless_of_handshake = [](PendingRequest* request, void* status) {
    if (request->progress != of_handshake) purge(request, status);
  };
  if (!purge || !of_handshake) return;
  redirect_import(of_handshake, "ucp_ep_err_pending_purge",
                  reinterpret_cast<void*>(unless_of_handshake));
}

SharedLibrary load_ucx() {
  require_headroom("UCX", {.bytes = kToStart.bytes});
  const bool ours = dlopen(library_name, RTLD_NOW | RTLD_NOLOAD) == nullptr;
  const Handlers before = signal_handlers();
  SharedLibrary library(library_name, TUTTI_ERROR_SYSTEM,
                        "cannot load UCX ({}); install it, or add it to LD_LIBRARY_PATH");
  if (ours) give_back_signals(library, before);
  unsigned major = 0;
  unsigned minor = 0;
  unsigned release = 0;
  TUTTI_CALL(ucp_get_version)(&major, &minor, &release);
  if (major != 1 || minor < kOldestMinor) {
    fail(TUTTI_ERROR_SYSTEM, "UCX is version {}.{}; install 1.{} or later", major, minor,
         kOldestMinor);
  }
  if (minor < 14) spare_handshakes(library);
  // Where the program has loaded UCX itself, its sockets and its log are the program's business.
  if (ours) renumber_sockets_of(library.get("ucs_status_string").address);
  if (ours && !std::getenv("UCX_LOG_FILE")) TUTTI_CALL(ucs_log_push_handler)(log_to_stderr);
  return library;
}

// UCX's shared memory carries nothing unless it reports a peer's failure. It would still take room
// in /dev/shm, and fail under `ulimit -f`.
bool can_use_shared_memory() {
  return std::getenv("UCX_MM_ERROR_HANDLING") || std::getenv("UCX_POSIX_ERROR_HANDLING") ||
         std::getenv("UCX_SYSV_ERROR_HANDLING");
}

std::string usable_transports(std::string_view given, bool for_gpu) {
  std::string list = without(given, for_gpu ? "rc_gda" : kGpuTransports);
  if (list.empty()) fail(TUTTI_ERROR_SYSTEM, "UCX_TLS names no transport for host memory; add one");
  return list.starts_with('^') && !can_use_shared_memory() ? without(list, "sm") : list;
}

// Two modules probe the system as any context starts, whatever its transports: gda allocates and
// frees GPU memory, and cma calls process_vm_writev. A process loads its modules once, so the
// others stay for the program's own use of UCX, as do all where UCX_MODULES names them.
void limit_modules(const SharedLibrary& library) {
  char given[1024] = "";
  if (TUTTI_CALL(ucs_global_opts_get_value)("MODULES", given, sizeof given) != UCS_OK) return;
  const std::string list = without(given, has_system_call_filter() ? "gda,cma" : "gda");
  if (list.starts_with('^')) TUTTI_CALL(ucs_global_opts_set_value)("MODULES", list.c_str());
}

// What `print` writes to a stream.
std::string printed(const auto& print) {
  std::string text(64 * kKiB, '\0');
  std::FILE* const stream = fmemopen(text.data(), text.size(), "w");
  if (!stream) fail_with_errno("read what UCX says of itself");
  print(stream);
  std::fclose(stream);
  text.resize(std::strlen(text.c_str()));
  return text;
}

// Only UCX's print-out tells what a ucx.conf has set, and that cuts a long value short.
std::string given_list(const SharedLibrary& library, const ucp_config_t* config, const char* name) {
  if (const char* const variable = std::getenv(name)) return variable;
  TUTTI_IMPORT(print, ucp_config_print);
  const std::string text =
      printed([&](std::FILE* stream) { print(config, stream, "", UCS_CONFIG_PRINT_CONFIG); });
  const std::string key = fmt::format("{}=", name);
  for (const std::string_view line : tutti::split(text, "\n")) {
    if (line.starts_with(key)) return std::string(line.substr(key.size()));
  }
  return "all";
}

}  // namespace

// UCX aborts if it cannot start its thread, or get its descriptors. The ranks of a host draw on one
// limit at the same time, so the start follows the check at once, and not somewhere in ucp_init.
Library::Library() : library(load_ucx()), keeps_async_thread(eventfd(0, EFD_CLOEXEC)) {
  if (!keeps_async_thread) fail_with_errno("open a descriptor for UCX");
  TUTTI_IMPORT(watch, ucs_async_set_event_handler);
  const auto ignore = [](int, ucs_event_set_types_t, void*) {};
  require_headroom("UCX", kToStart);
  check(watch(UCS_ASYNC_MODE_THREAD_SPINLOCK, keeps_async_thread.number(), UCS_EVENT_SET_EVREAD,
              ignore, nullptr, nullptr),
        "start its thread");
}

Library::~Library() { ucs_async_remove_handler(keeps_async_thread.number(), /*sync=*/1); }

void Library::check(ucs_status_t status, std::string_view action) const {
  if (status == UCS_OK) return;
  fail(TUTTI_ERROR_SYSTEM, "UCX cannot {} ({}); check TUTTI_INTERFACE and the UCX_ variables",
       action, ucs_status_string(status));
}

std::string Library::describe(ucp_ep_h endpoint) const {
  TUTTI_IMPORT(print, ucp_ep_print_info);
  return printed([&](std::FILE* stream) { print(endpoint, stream); });
}

Library::Context Library::open_context(const WorkerOptions& options) const {
  limit_modules(library);
  TUTTI_IMPORT(modify, ucp_config_modify);
  ucp_config_t* config = nullptr;
  check(TUTTI_CALL(ucp_config_read)(nullptr, nullptr, &config), "read its settings");
  const std::unique_ptr<ucp_config_t, void (*)(ucp_config_t*)> owner(
      config, TUTTI_CALL(ucp_config_release));

  const std::string transports =
      usable_transports(given_list(library, config, "UCX_TLS"), options.gpu != nullptr);
  check(modify(config, "TLS", transports.c_str()), "take its transports");
  const bool lists_devices = given_list(library, config, "UCX_NET_DEVICES") == "all";
  if (lists_devices) {
    const std::string devices = net_devices(options.interface, options.nics);
    check(modify(config, "NET_DEVICES", devices.c_str()), "take the interface");
  }
  // A transport's setting has its prefix from UCX 1.17 on, and each release takes one of the two.
  const auto prefer = [&](const std::string& prefix, const std::string& name, const char* value) {
    if (std::getenv(("UCX_" + prefix + name).c_str())) return;
    for (const std::string& each : {name, prefix + name}) modify(config, each.c_str(), value);
  };
  // Later releases leave out an interface that is a bridge.
  if (lists_devices) prefer("TCP_", "BRIDGE_ENABLE", "y");
  if (lists_devices && options.interface.ends_with(kByIpv6)) prefer("TCP_", "AF_PRIO", "inet6");
  // Its probes would end a connection in an outage. Tutti finds dead ranks by itself.
  prefer("TCP_", "KEEPIDLE", "inf");
  if (!std::getenv("UCX_KEEPALIVE_INTERVAL")) {
    check(modify(config, "KEEPALIVE_INTERVAL", "inf"), "do without keepalive");
  }
  // Packets are used again and again, so registering one costs nothing in the long run. Left to
  // itself, UCX may copy it once more, into TCP segments of 8 KiB with a system call each.
  if (!std::getenv("UCX_ZCOPY_THRESH")) {
    check(modify(config, "ZCOPY_THRESH", "8k"), "take a threshold");
  }
  // If a peer dies between a blocking connect and the first byte, UCX frees an endpoint that is
  // in use.
  prefer("TCP_", "CONN_NB", "y");
  // Endpoints that report failures take only transports that claim to. This is moot unless shared
  // memory is named; see `can_use_shared_memory`.
  prefer("MM_", "ERROR_HANDLING", "y");
  prefer("CMA_", "MEMORY_INVALIDATE", "y");
  // Without NVLink, UCX would have the sender write.
  prefer("CUDA_IPC_", "ENABLE_GET_ZCOPY", "on");
  // With "cuda", it allocates and frees GPU memory as it chooses protocols.
  prefer("", "RNDV_FRAG_MEM_TYPES", "host");
  // In any other scheme the sender may write to the receiver's buffer, which nothing can stop.
  check(modify(config, "RNDV_SCHEME", "get_zcopy"), "take a rendezvous scheme");

  const ucp_params_t wanted{
      .field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_ESTIMATED_NUM_EPS,
      .features = UCP_FEATURE_AM,
      .estimated_num_eps = static_cast<size_t>(options.endpoints)};
  ucp_context_h context = nullptr;
  TUTTI_IMPORT(init, ucp_init_version);
  const auto start = [&] { return init(1, kOldestMinor, &wanted, config, &context); };
  constexpr ucs_log_func_t kFilters[2][2] = {{filter_log<false, false>, filter_log<false, true>},
                                             {filter_log<true, false>, filter_log<true, true>}};
  check(quietly(library, kFilters[transports.starts_with('^')][lists_devices], start), "start");
  Context opened(context, TUTTI_CALL(ucp_cleanup));
  if (lists_devices) require_link(options.interface);
  ucp_context_attr_t has{.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES};
  check(TUTTI_CALL(ucp_context_query)(context, &has), "describe itself");
  if (options.gpu && (has.memory_types & UCS_BIT(UCS_MEMORY_TYPE_CUDA)) == 0) {
    fail(TUTTI_ERROR_UNSUPPORTED, "this UCX has no CUDA support, or UCX_TLS leaves out cuda_copy");
  }
  return opened;
}

Library::UcpWorker Library::create_worker(ucp_context_h context) const {
  const ucp_worker_params_t mode{.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                 .thread_mode = UCS_THREAD_MODE_SERIALIZED};
  ucp_worker_h worker = nullptr;
  TUTTI_IMPORT(create, ucp_worker_create);
  check(quietly(library, filter_log<false, false>, [&] { return create(context, &mode, &worker); }),
        "make a worker");
  return {worker, TUTTI_CALL(ucp_worker_destroy)};
}

}  // namespace tutti::ucx

#endif
