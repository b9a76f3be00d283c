// The rest of UCC's functions, so that any program that was built against it loads.
#include <ucc/api/ucc.h>

void ucc_lib_config_print(ucc_lib_config_h, FILE*, const char*, ucc_config_print_flags_t) {}
void ucc_context_config_print(ucc_context_config_h, FILE*, const char*, ucc_config_print_flags_t) {}
void ucc_dt_destroy(ucc_datatype_t) {}

ucc_status_t ucc_dt_create_generic(const ucc_generic_dt_ops_t*, void*, ucc_datatype_t*) {
  return UCC_ERR_NOT_SUPPORTED;
}
ucc_status_t ucc_team_create_from_parent(uint64_t, uint32_t, ucc_team_h, ucc_team_h*) {
  return UCC_ERR_NOT_SUPPORTED;
}
ucc_status_t ucc_ee_set_event(ucc_ee_h, ucc_ev_t*) { return UCC_ERR_NOT_SUPPORTED; }
ucc_status_t ucc_ee_wait(ucc_ee_h, ucc_ev_t*) { return UCC_ERR_NOT_SUPPORTED; }

#ifdef TUTTI_UCC_MAPS_MEMORY
ucc_status_t ucc_mem_map(ucc_context_h, ucc_mem_map_mode_t, const ucc_mem_map_params_t*, size_t*,
                         ucc_mem_map_mem_h*) {
  return UCC_ERR_NOT_SUPPORTED;
}
ucc_status_t ucc_mem_unmap(ucc_mem_map_mem_h*) { return UCC_ERR_NOT_SUPPORTED; }
#endif
