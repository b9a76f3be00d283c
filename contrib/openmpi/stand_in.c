#include "stand_in.h"

#include "previous.h"

/* They differ from Open MPI's also in the 24 or 18 bits that a PML keeps. */
enum { FIRST_OWN_TAG = -(1 << 29 | 1 << 22 | 1 << 16), OWN_TAGS = 1 << 21 };
enum { TAGS_OF_A_LANE = 1 << 10, TAGS_OF_THE_LANES = 2 * TAGS_OF_A_LANE };

/* The copy owns nothing. Its groups and the PML's queues are the communicator's. */
typedef struct {
  ompi_communicator_t copy;
  ompi_communicator_t* comm;
} stand_in_t;

static void destruct_stand_in(stand_in_t* stand_in) { OBJ_RELEASE(stand_in->comm); }

static OBJ_CLASS_INSTANCE(stand_in_t, opal_object_t, NULL, destruct_stand_in);

/* It lasts as long as the call, or any of its messages. */
static ompi_communicator_t* new_stand_in(ompi_communicator_t* comm) {
  stand_in_t* const stand_in = OBJ_NEW(stand_in_t);
  if (!stand_in) return NULL;
  const size_t head = sizeof(opal_object_t);
  memcpy((char*)stand_in + head, (const char*)comm + head, sizeof *comm - head);
  stand_in->comm = comm;
  OBJ_RETAIN(comm);
  return &stand_in->copy;
}

static int start_after(int32_t tags_taken, call_t* call, started_t* started) {
  call->stand_in = new_stand_in(call->module->comm);
  if (!call->stand_in) return MPI_ERR_NO_MEM;
  call->stand_in->c_nbc_tag = FIRST_OWN_TAG - tags_taken;
  return hand_back(call, &started->handed_back);
}

int start_on_stand_in(call_t* call, started_t* started) {
  int32_t* const taken = &call->module->tags_taken;
  const int error = start_after(TAGS_OF_THE_LANES + *taken, call, started);
  if (call->stand_in)
    *taken = (FIRST_OWN_TAG - TAGS_OF_THE_LANES - call->stand_in->c_nbc_tag) % OWN_TAGS;
  return error;
}

int start_in_lane(call_t* call, int lane, started_t* started) {
  return start_after(lane * TAGS_OF_A_LANE, call, started);
}
