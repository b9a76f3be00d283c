/* Makes the installed UCX behave as 1.22 does with CUDA support: if a context has a transport for
 * CUDA, the first send chooses its protocols, and calls cuMemFree for that. It also claims
 * to move GPU memory, which on the model of a GPU it can. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier) */
#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucp/api/ucp.h>

/* The test's stand-in for cuMemFree, and whether a send has come by. */
void (*free_gpu_memory)(void);
bool has_sent;
/* Called where it lends or pulls memory that may be a GPU's. */
void (*call_cuda)(void);

static char transports[1024];

static void* real(const char* name) { return dlsym(dlopen("libucp.so.0", RTLD_NOW), name); }

static bool has_cuda(void) {
  const char* list = *transports ? transports : getenv("UCX_TLS");
  if (!list) return true;
  const bool denies = *list == '^';
  char names[sizeof transports + 2];
  snprintf(names, sizeof names, ",%s,", list + denies);
  return denies !=
         (strstr(names, ",all,") || strstr(names, ",cuda,") || strstr(names, ",cuda_copy,"));
}

ucs_status_t ucp_config_modify(ucp_config_t* config, const char* name, const char* value) {
  __typeof__(ucp_config_modify)* next = NULL;
  *(void**)&next = real(__func__);
  if (strcmp(name, "TLS") == 0) snprintf(transports, sizeof transports, "%s", value);
  return next(config, name, value);
}

ucs_status_t ucp_context_query(ucp_context_h context, ucp_context_attr_t* attr) {
  __typeof__(ucp_context_query)* next = NULL;
  *(void**)&next = real(__func__);
  const ucs_status_t status = next(context, attr);
  if (has_cuda()) attr->memory_types |= UCS_BIT(UCS_MEMORY_TYPE_CUDA);
  return status;
}

void ucp_ep_print_info(ucp_ep_h ep, FILE* stream) {
  __typeof__(ucp_ep_print_info)* next = NULL;
  *(void**)&next = real(__func__);
  next(ep, stream);
  fputs("# lane[9]: 9:cuda_ipc/cuda.0 md[9] -> md[9]/cuda_ipc/sysdev[255] rma_bw#1\n", stream);
}

static void note_memory(const ucp_request_param_t* param) {
  if (call_cuda && (param->op_attr_mask & UCP_OP_ATTR_FIELD_MEMORY_TYPE) == 0) call_cuda();
}

ucs_status_ptr_t ucp_am_recv_data_nbx(ucp_worker_h worker, void* data_desc, void* buffer,
                                      size_t count, const ucp_request_param_t* param) {
  __typeof__(ucp_am_recv_data_nbx)* next = NULL;
  *(void**)&next = real(__func__);
  note_memory(param);
  return next(worker, data_desc, buffer, count, param);
}

ucs_status_ptr_t ucp_am_send_nbx(ucp_ep_h ep, unsigned id, const void* header, size_t header_length,
                                 const void* buffer, size_t count,
                                 const ucp_request_param_t* param) {
  __typeof__(ucp_am_send_nbx)* next = NULL;
  *(void**)&next = real(__func__);
  if (!has_sent) {
    has_sent = true;
    if (has_cuda()) free_gpu_memory();
  }
  note_memory(param);
  return next(ep, id, header, header_length, buffer, count, param);
}
