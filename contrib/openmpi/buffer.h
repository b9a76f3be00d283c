/* One of a call's two buffers: as MPI describes it, and as Tutti or the previous component gets it.
 */
#pragma once

#include <ompi_config.h>
/**/
#include <ompi/datatype/ompi_datatype.h>
#include <tutti/tutti.h>

typedef struct {
  const void* data;
  ompi_datatype_t* type;
  int blocks; /* 0 where this rank does not use the buffer */
  int count;  /* in each block, unless there are `counts` */
  const int* counts;
  const int* displacements; /* NULL for blocks that lie end to end */
  bool is_read;
  bool is_written;
  bool always_packs; /* as it may overlap itself or the other buffer */

  ompi_datatype_t* made_type; /* `type`, if that is not the program's */
  int* kept;                  /* `counts` and `displacements`, for a call that ends later */
  int64_t* numbers;           /* Tutti's counts and displacements */
  char* copy;                 /* on the host */
  bool is_shadow;             /* the copy has the buffer's own layout, and is not packed */
} buffer_t;

/* The address may be MPI_BOTTOM, which is null. */
static inline char* offset_by(const void* data, ptrdiff_t bytes) {
  return (char*)((uintptr_t)data + bytes); /* NOLINT(performance-no-int-to-ptr) */
}

/* Of all its blocks, or of those before block `end`. */
size_t bytes_in(const buffer_t* buffer);
size_t bytes_before(const buffer_t* buffer, int end);
static inline size_t bytes_of_block(const buffer_t* buffer, int block) {
  return (size_t)(buffer->counts ? buffer->counts[block] : buffer->count) *
         buffer->type->super.size;
}

bool is_on_device(const buffer_t* buffer);

static inline bool needs_no_copy(const buffer_t* buffer) {
  return buffer->blocks == 0 ||
         (!buffer->always_packs && ompi_datatype_is_contiguous_memory_layout(buffer->type, 2));
}

/* The common kind, which needs no arrays either, and so nothing to be restored or released. */
static inline bool is_plain(const buffer_t* buffer) {
  return !buffer->counts && needs_no_copy(buffer);
}

/* As elements of `type`, which have so many bytes, in a `described` that is all zero. */
static inline void describe_plain_buffer(const buffer_t* buffer, tutti_type_t type, size_t element,
                                         tutti_buffer_t* described) {
  described->type = type;
  if (buffer->blocks == 0) return;
  const opal_datatype_t* const each = &buffer->type->super;
  described->data = offset_by(buffer->data, each->true_lb);
  described->count =
      (int64_t)buffer->count * buffer->blocks * (each->size >> __builtin_ctzl(element));
}

/* These give MPI's error codes. */

/* Programs such as mpi4py free those two arrays as a non-blocking call returns. */
int keep_arrays(buffer_t* buffer);
/* Any buffer, likewise. A datatype with gaps is packed. */
int describe_buffer(buffer_t* buffer, tutti_type_t type, tutti_buffer_t* described);
/* `*data` is on the host, and has the same layout. */
int shadow_buffer(buffer_t* buffer, void** data);
/* Fills a copy anew, for a call that runs again. */
int refresh_buffer(const buffer_t* buffer);
/* After a call that went well: writes back a copy. */
int restore_buffer(const buffer_t* buffer);
/* Undoes describe_buffer. */
void forget_description(buffer_t* buffer);
void release_buffer(buffer_t* buffer);
