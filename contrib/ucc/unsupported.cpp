// The rest of UCC's functions, so that any program that was built against it loads.
#include <ucc/api/ucc.h>

#include <cstdio>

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

// UCC's local copies and reductions, which ucc_perftest can time. It aborts if it gets no executor,
// and ends in good order if that does not start.
extern "C" {
ucc_status_t ucc_ee_executor_init(const void*, void** executor) {
  *executor = nullptr;
  return UCC_OK;
}
ucc_status_t ucc_ee_executor_start(void*, void*) {
  std::fputs("tutti: error: UCC's executor is not supported; time a collective\n", stderr);
  return UCC_ERR_NOT_SUPPORTED;
}
ucc_status_t ucc_ee_executor_stop(void*) { return UCC_ERR_NOT_SUPPORTED; }
ucc_status_t ucc_ee_executor_finalize(void*) { return UCC_OK; }
ucc_status_t ucc_ee_executor_task_post(void*, const void*, void**) { return UCC_ERR_NOT_SUPPORTED; }
ucc_status_t ucc_ee_executor_task_test(const void*) { return UCC_ERR_NOT_SUPPORTED; }
ucc_status_t ucc_ee_executor_task_finalize(void*) { return UCC_ERR_NOT_SUPPORTED; }
}
