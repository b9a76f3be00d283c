#include "fold.h"

#include <opal/datatype/opal_datatype_internal.h>

static bool find_op(const ompi_op_t* op, tutti_op_t* found) {
  const struct {
    const ompi_op_t* mpi;
    tutti_op_t tutti;
  } ops[] = {{MPI_SUM, TUTTI_SUM},   {MPI_MAX, TUTTI_MAX},   {MPI_MIN, TUTTI_MIN},
             {MPI_PROD, TUTTI_PROD}, {MPI_LAND, TUTTI_LAND}, {MPI_LOR, TUTTI_LOR},
             {MPI_LXOR, TUTTI_LXOR}, {MPI_BAND, TUTTI_BAND}, {MPI_BOR, TUTTI_BOR},
             {MPI_BXOR, TUTTI_BXOR}};
  for (size_t i = 0; i < sizeof ops / sizeof ops[0]; ++i) {
    *found = ops[i].tutti;
    if (ops[i].mpi == op) return true;
  }
  return false;
}

/* A sum of complex numbers is one of twice as many real ones. */
static bool find_type(const ompi_datatype_t* datatype, bool sums, tutti_type_t* found) {
  static const struct {
    int opal;
    tutti_type_t tutti;
    bool only_sums;
  } types[] = {
      {OPAL_DATATYPE_FLOAT8, TUTTI_FLOAT64, false},
      {OPAL_DATATYPE_FLOAT4, TUTTI_FLOAT32, false},
      {OPAL_DATATYPE_INT4, TUTTI_INT32, false},
      {OPAL_DATATYPE_INT8, TUTTI_INT64, false},
      {OPAL_DATATYPE_INT1, TUTTI_INT8, false},
      {OPAL_DATATYPE_INT2, TUTTI_INT16, false},
      {OPAL_DATATYPE_UINT1, TUTTI_UINT8, false},
      {OPAL_DATATYPE_UINT2, TUTTI_UINT16, false},
      {OPAL_DATATYPE_UINT4, TUTTI_UINT32, false},
      {OPAL_DATATYPE_UINT8, TUTTI_UINT64, false},
      {OPAL_DATATYPE_BOOL, TUTTI_UINT8, false},
#ifdef OPAL_DATATYPE_LONG
      {OPAL_DATATYPE_LONG, sizeof(long) == 8 ? TUTTI_INT64 : TUTTI_INT32, false},
      {OPAL_DATATYPE_UNSIGNED_LONG, sizeof(long) == 8 ? TUTTI_UINT64 : TUTTI_UINT32, false},
#endif
      {OPAL_DATATYPE_FLOAT_COMPLEX, TUTTI_FLOAT32, true},
      {OPAL_DATATYPE_DOUBLE_COMPLEX, TUTTI_FLOAT64, true}};
  for (size_t i = 0; i < sizeof types / sizeof types[0]; ++i) {
    *found = types[i].tutti;
    if (types[i].opal == datatype->super.id) return sums || !types[i].only_sums;
  }
  return false;
}

static tutti_type_t without_sign(tutti_type_t type) {
  switch (type) {
    case TUTTI_INT8: return TUTTI_UINT8;
    case TUTTI_INT16: return TUTTI_UINT16;
    case TUTTI_INT32: return TUTTI_UINT32;
    case TUTTI_INT64: return TUTTI_UINT64;
    default: return type;
  }
}

bool find_fold(ompi_op_t* op, ompi_datatype_t* datatype, tutti_op_t* its_op,
               tutti_type_t* its_type) {
  if (!ompi_datatype_is_predefined(datatype) || !find_op(op, its_op)) return false;
  /* Fortran's true need not be 1. */
  const bool is_logical = *its_op == TUTTI_LAND || *its_op == TUTTI_LOR || *its_op == TUTTI_LXOR;
  const int language = datatype->super.flags & OMPI_DATATYPE_FLAG_DATA_LANGUAGE;
  if (is_logical && language == OMPI_DATATYPE_FLAG_DATA_FORTRAN) return false;
  if (!find_type(with_true_sign(datatype), *its_op == TUTTI_SUM, its_type)) return false;
  /* Only comparisons depend on the sign. So, as in Open MPI, ranks may otherwise differ in it. */
  if (*its_op != TUTTI_MIN && *its_op != TUTTI_MAX) *its_type = without_sign(*its_type);
  return true;
}
