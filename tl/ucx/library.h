// Loads libucp, and starts a UCP context that is a guest in the process: it keeps none of the
// program's signals, and has no transport that calls a GPU's driver. For worker.cpp alone.
#pragma once

#include <ucp/api/ucp.h>
#include <ucs/async/async_fwd.h>

#include <memory>
#include <string>
#include <string_view>

#include "support/os.h"

namespace tutti::ucx {

class Library {
  void* handle_;
  void* find(const char* name) const;

 public:
  using Context = std::unique_ptr<ucp_context, void (*)(ucp_context_h)>;
  using UcpWorker = std::unique_ptr<ucp_worker, void (*)(ucp_worker_h)>;

  // All throw TUTTI_ERROR_SYSTEM.
  Library();
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;
  ~Library();
  Context open_context(const std::string& interface) const;
  UcpWorker create_worker(ucp_context_h context) const;
  void check(ucs_status_t status, std::string_view action) const;

// NOLINTBEGIN(bugprone-macro-parentheses)
#define TUTTI_UCX_FUNCTION(name) \
  decltype(&::name) name = reinterpret_cast<decltype(&::name)>(find(#name))
  // NOLINTEND(bugprone-macro-parentheses)
  TUTTI_UCX_FUNCTION(ucs_status_string);
  TUTTI_UCX_FUNCTION(ucs_async_remove_handler);
  TUTTI_UCX_FUNCTION(ucp_worker_query);
  TUTTI_UCX_FUNCTION(ucp_worker_release_address);
  TUTTI_UCX_FUNCTION(ucp_worker_set_am_recv_handler);
  TUTTI_UCX_FUNCTION(ucp_worker_progress);
  TUTTI_UCX_FUNCTION(ucp_ep_create);
  TUTTI_UCX_FUNCTION(ucp_ep_close_nbx);
  TUTTI_UCX_FUNCTION(ucp_am_send_nbx);
  TUTTI_UCX_FUNCTION(ucp_request_free);
#undef TUTTI_UCX_FUNCTION

 private:
  void start_async_thread();
  void limit_modules() const;
  std::string given_transports(const ucp_config_t* config) const;

  Descriptor keeps_async_thread_;  // an event that never comes
};

}  // namespace tutti::ucx
