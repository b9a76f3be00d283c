#include "reentry.h"

#include <ompi_config.h>
/**/
#include <dlfcn.h>
#include <ompi/mca/pml/pml.h>

static mca_pml_base_module_isend_fn_t own_send;
static int sends;

/* Not linked, as the cases also run under an Open MPI in which it has another size. */
static mca_pml_base_module_t* pml(void) { return dlsym(RTLD_DEFAULT, "mca_pml"); }

static int send_after_progress(const void* data, size_t count, struct ompi_datatype_t* type,
                               int peer, int tag, mca_pml_base_send_mode_t mode,
                               struct ompi_communicator_t* comm, struct ompi_request_t** request) {
  ++sends;
  /* The engine calls its slower parts at every eighth turn. */
  for (int turn = 0, found = 0; turn < 16; ++turn)
    MPI_Iprobe(0, 0, MPI_COMM_SELF, &found, MPI_STATUS_IGNORE);
  return own_send(data, count, type, peer, tag, mode, comm, request);
}

void begin_reentering_sends(void) {
  sends = 0;
  own_send = pml()->pml_isend;
  pml()->pml_isend = send_after_progress;
}

int end_reentering_sends(void) {
  pml()->pml_isend = own_send;
  return sends;
}

static void (*interruption)(void*);
static void* its_context;

static int send_after_interruption(const void* data, size_t count, struct ompi_datatype_t* type,
                                   int peer, int tag, mca_pml_base_send_mode_t mode,
                                   struct ompi_communicator_t* comm,
                                   struct ompi_request_t** request) {
  if (type == dlsym(RTLD_DEFAULT, "ompi_mpi_int")) {
    pml()->pml_isend = own_send;
    interruption(its_context);
  }
  return own_send(data, count, type, peer, tag, mode, comm, request);
}

void before_next_send_of_ints(void (*function)(void*), void* context) {
  interruption = function;
  its_context = context;
  own_send = pml()->pml_isend;
  pml()->pml_isend = send_after_interruption;
}
