/* The collectives that the component offers, by MPI's names. */
#pragma once

#include <stddef.h>

/* clang-format off */
#define FOR_EACH_COLLECTIVE(X)                                                              \
  X(allgather) X(allgatherv) X(alltoall) X(alltoallv) X(barrier) X(bcast) X(gather)         \
  X(gatherv) X(scatter) X(scatterv) X(allreduce) X(reduce) X(reduce_scatter)                \
  X(reduce_scatter_block) X(scan) X(exscan)
/* clang-format on */

/* Blocking, non-blocking and persistent, as Open MPI names its functions. */
#define IN_EACH_FORM(X, name) X(name) X(i##name) X(name##_init)

#define KIND(name) KIND_##name,
typedef enum { FOR_EACH_COLLECTIVE(KIND) KINDS } kind_t;
#undef KIND

const char* name_of_kind(kind_t kind);

/* These two give KINDS where there is none. The first ignores case. */
kind_t kind_named(const char* name, size_t length);
/* That of the binding, such as PMPI_Allreduce or PMPI_Iallreduce, which has `code` in it. */
kind_t kind_bound_at(const void* code);
