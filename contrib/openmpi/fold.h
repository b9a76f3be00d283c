/* Which of MPI's reductions Tutti can do. Op and datatype are the same on all ranks. */
#pragma once

#include <ompi_config.h>
/**/
#include <ompi/op/op.h>
#include <tutti/tutti.h>

/* Open MPI takes MPI_OFFSET for unsigned, and 4.1 compares MPI_UNSIGNED_LONG as signed. */
static inline ompi_datatype_t* with_true_sign(ompi_datatype_t* datatype) {
  if (datatype == MPI_UNSIGNED_LONG && sizeof(long) == sizeof(uint64_t)) return MPI_UINT64_T;
  return datatype == MPI_OFFSET ? MPI_INT64_T : datatype;
}

/* False for one that has to be handed back. */
bool find_fold(ompi_op_t* op, ompi_datatype_t* datatype, tutti_op_t* its_op,
               tutti_type_t* its_type);
