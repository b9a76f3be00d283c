/* Gives a case what only Open MPI's own components can reach. */
#pragma once

#include <mpi.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The communicator of its local group, on which an intercommunicator's collectives run. */
MPI_Comm hidden_communicator_of(MPI_Comm between);

#ifdef __cplusplus
}
#endif
