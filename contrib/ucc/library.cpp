// The library, its configuration and its statuses.
#include <algorithm>
#include <string_view>

#include "handles.h"

using namespace tutti::ucc;

void ucc_get_version(unsigned* major_version, unsigned* minor_version, unsigned* release_number) {
  *major_version = UCC_API_MAJOR;
  *minor_version = UCC_API_MINOR;
  *release_number = 0;
}

const char* ucc_get_version_string() { return UCC_VERSION_STRING " (Tutti)"; }

const char* ucc_status_string(ucc_status_t status) {
  switch (status) {
    case UCC_OK: return "ok";
    case UCC_INPROGRESS: return "in progress";
    case UCC_OPERATION_INITIALIZED: return "not yet posted";
    case UCC_ERR_NOT_SUPPORTED: return "not supported";
    case UCC_ERR_NOT_IMPLEMENTED: return "not implemented";
    case UCC_ERR_INVALID_PARAM: return "bad argument or setting";
    case UCC_ERR_NO_MEMORY: return "out of memory";
    case UCC_ERR_NO_RESOURCE: return "the system or CUDA refused";
    case UCC_ERR_NO_MESSAGE: return "the team has failed; Tutti's log says why";
    case UCC_ERR_NOT_FOUND: return "not found";
    case UCC_ERR_TIMED_OUT: return "timed out";
    default: return "unknown status";
  }
}

ucc_status_t ucc_lib_config_read(const char* env_prefix, const char* filename,
                                 ucc_lib_config_h* config) {
  if (filename) return UCC_ERR_NOT_SUPPORTED;
  return guarded([&] {
    *config = new ucc_lib_config{env_prefix ? env_prefix : ""};
    return UCC_OK;
  });
}

// Tutti has no layers to choose among.
ucc_status_t ucc_lib_config_modify(ucc_lib_config_h /*config*/, const char* name,
                                   const char* /*value*/) {
  return std::string_view(name) == "CLS" ? UCC_OK : UCC_ERR_NOT_SUPPORTED;
}

void ucc_lib_config_release(ucc_lib_config_h config) { delete config; }

ucc_status_t ucc_init_version(unsigned api_major_version, unsigned /*api_minor_version*/,
                              const ucc_lib_params_t* /*params*/, ucc_lib_config_h config,
                              ucc_lib_h* lib_p) {
  if (api_major_version != UCC_API_MAJOR) return UCC_ERR_NOT_SUPPORTED;
  return guarded([&] {
    *lib_p = new ucc_lib_info{config ? config->prefix : ""};
    return UCC_OK;
  });
}

ucc_status_t ucc_finalize(ucc_lib_h lib_p) {
  delete lib_p;
  return UCC_OK;
}

ucc_status_t ucc_lib_get_attr(ucc_lib_h /*lib_p*/, ucc_lib_attr_t* lib_attr) {
  const uint64_t mask = lib_attr->mask;
  if (mask & UCC_LIB_ATTR_FIELD_THREAD_MODE) lib_attr->thread_mode = UCC_THREAD_MULTIPLE;
  if (mask & UCC_LIB_ATTR_FIELD_COLL_TYPES) {
    lib_attr->coll_types =
        (2 * UCC_COLL_TYPE_SCATTERV - 1) & ~(UCC_COLL_TYPE_FANIN | UCC_COLL_TYPE_FANOUT);
  }
  if (mask & UCC_LIB_ATTR_FIELD_SYNC_TYPE) lib_attr->sync_type = UCC_SYNC_COLLECTIVES;
  return answered(mask, UCC_LIB_ATTR_FIELD_THREAD_MODE | UCC_LIB_ATTR_FIELD_COLL_TYPES |
                            UCC_LIB_ATTR_FIELD_SYNC_TYPE);
}

ucc_status_t ucc_context_config_read(ucc_lib_h /*lib_handle*/, const char* filename,
                                     ucc_context_config_h* config) {
  if (filename) return UCC_ERR_NOT_SUPPORTED;
  *config = new (std::nothrow) ucc_context_config;
  return *config ? UCC_OK : UCC_ERR_NO_MEMORY;
}

// Tutti finds these out by itself.
ucc_status_t ucc_context_config_modify(ucc_context_config_h /*config*/, const char* component,
                                       const char* name, const char* /*value*/) {
  constexpr std::string_view kHints[] = {"ESTIMATED_NUM_EPS", "ESTIMATED_NUM_PPN", "NODE_LOCAL_ID"};
  return !component && std::ranges::count(kHints, name) > 0 ? UCC_OK : UCC_ERR_NOT_SUPPORTED;
}

void ucc_context_config_release(ucc_context_config_h config) { delete config; }
