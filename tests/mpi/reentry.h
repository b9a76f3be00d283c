/* Runs code from within the sends of Open MPI's PML. */
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

/* Each send enters the progress engine, as one does that waits for a free request. */
void begin_reentering_sends(void);
/* Gives how many there were. */
int end_reentering_sends(void);

/* Once, before the next send of MPI_INT. */
void before_next_send_of_ints(void (*function)(void*), void* context);

#ifdef __cplusplus
}
#endif
