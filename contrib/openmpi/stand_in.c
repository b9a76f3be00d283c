#include "stand_in.h"

/* They differ from Open MPI's also in the 24 or 18 bits that a PML keeps. */
enum { FIRST_OWN_TAG = -(1 << 29 | 1 << 22 | 1 << 16), OWN_TAGS = 1 << 21 };

/* The copy owns nothing. Its groups and the PML's queues are the communicator's. */
typedef struct {
  ompi_communicator_t copy;
  ompi_communicator_t* comm;
} stand_in_t;

static void destruct_stand_in(stand_in_t* stand_in) { OBJ_RELEASE(stand_in->comm); }

static OBJ_CLASS_INSTANCE(stand_in_t, opal_object_t, NULL, destruct_stand_in);

ompi_communicator_t* new_stand_in(const module_t* module) {
  stand_in_t* const stand_in = OBJ_NEW(stand_in_t);
  if (!stand_in) return NULL;
  const size_t head = sizeof(opal_object_t);
  memcpy((char*)stand_in + head, (const char*)module->comm + head, sizeof stand_in->copy - head);
  stand_in->copy.c_nbc_tag = FIRST_OWN_TAG - module->tags_taken;
  stand_in->comm = module->comm;
  OBJ_RETAIN(stand_in->comm);
  return &stand_in->copy;
}

void count_tags(module_t* module, const ompi_communicator_t* stand_in) {
  module->tags_taken = (FIRST_OWN_TAG - stand_in->c_nbc_tag) % OWN_TAGS;
}
