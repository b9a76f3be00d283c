#include <ompi_config.h>
/**/
#include <ompi/communicator/communicator.h>

#include "hidden.h"

MPI_Comm hidden_communicator_of(MPI_Comm between) { return between->c_local_comm; }
