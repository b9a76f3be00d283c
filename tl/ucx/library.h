// Loads libucp, and starts a UCP context that leaves the process alone: it takes none of the
// program's signals, and unless asked has no transport that calls a GPU's driver. For worker.cpp.
#pragma once

#include <ucp/api/ucp.h>
#include <ucs/async/async_fwd.h>

#include "support/os.h"
#include "tl/ucx/worker.h"

namespace tutti::ucx {

struct Library {
  using Context = std::unique_ptr<ucp_context, void (*)(ucp_context_h)>;
  using UcpWorker = std::unique_ptr<ucp_worker, void (*)(ucp_worker_h)>;

  // All throw TUTTI_ERROR_SYSTEM.
  Library();
  ~Library();
  Context open_context(const WorkerOptions& options) const;
  UcpWorker create_worker(ucp_context_h context) const;
  std::string describe(ucp_ep_h endpoint) const;
  void check(ucs_status_t status, std::string_view action) const;

  const SharedLibrary library;
#define TUTTI_UCX(name) TUTTI_IMPORT(name, name)
  TUTTI_UCX(ucs_status_string);
  TUTTI_UCX(ucs_async_remove_handler);
  TUTTI_UCX(ucp_worker_query);
  TUTTI_UCX(ucp_worker_release_address);
  TUTTI_UCX(ucp_worker_set_am_recv_handler);
  TUTTI_UCX(ucp_worker_progress);
  TUTTI_UCX(ucp_ep_create);
  TUTTI_UCX(ucp_ep_close_nbx);
  TUTTI_UCX(ucp_ep_flush_nbx);
  TUTTI_UCX(ucp_am_send_nbx);
  TUTTI_UCX(ucp_am_recv_data_nbx);
  TUTTI_UCX(ucp_am_data_release);
  TUTTI_UCX(ucp_request_free);

  Descriptor keeps_async_thread;  // an event that never comes
};

}  // namespace tutti::ucx
