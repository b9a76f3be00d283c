#include "buffer.h"

#include <opal/datatype/opal_convertor.h>
#include <stdlib.h>
#include <string.h>

#include "errors.h"

enum { SEGMENTS_AT_ONCE = 128 };

typedef enum { TO_COPY, FROM_COPY } direction_t;

static size_t count_of(const buffer_t* buffer, int block) {
  return buffer->counts ? buffer->counts[block] : buffer->count;
}

static size_t elements_before(const buffer_t* buffer, int end) {
  if (!buffer->counts) return (size_t)end * buffer->count;
  size_t sum = 0;
  for (int block = 0; block < end; ++block) sum += buffer->counts[block];
  return sum;
}

size_t bytes_before(const buffer_t* buffer, int end) {
  return end == 0 ? 0 : elements_before(buffer, end) * buffer->type->super.size;
}

size_t bytes_in(const buffer_t* buffer) { return bytes_before(buffer, buffer->blocks); }

static ptrdiff_t extent_of(const buffer_t* buffer) {
  return buffer->type->super.ub - buffer->type->super.lb;
}

static char* element_at(const buffer_t* buffer, ptrdiff_t index) {
  return offset_by(buffer->data, index * extent_of(buffer));
}

static bool is_on_host(const buffer_t* buffer, const char* element) {
  return tutti_memory_of(offset_by(element, buffer->type->super.true_lb)) == TUTTI_MEMORY_HOST;
}

/* Touches no byte in the gaps, which another call may be writing. A segment's place in the copy is
 * next in turn or, in a shadow, at the same distance from `copy` as it has from `first`. */
static int copy_segments(opal_convertor_t* walk, const char* first, char* copy, bool is_shadow,
                         direction_t direction) {
  for (bool done = false; !done;) {
    struct iovec segments[SEGMENTS_AT_ONCE];
    tutti_piece_t pieces[SEGMENTS_AT_ONCE];
    uint32_t count = SEGMENTS_AT_ONCE;
    size_t bytes = 0;
    done = opal_convertor_raw(walk, segments, &count, &bytes) != 0;
    for (uint32_t i = 0; i < count; ++i) {
      char* const user = segments[i].iov_base;
      char* const place = is_shadow ? offset_by(copy, (intptr_t)user - (intptr_t)first) : copy;
      if (!is_shadow) copy += segments[i].iov_len;
      pieces[i] = direction == TO_COPY ? (tutti_piece_t){place, user, segments[i].iov_len}
                                       : (tutti_piece_t){user, place, segments[i].iov_len};
    }
    const tutti_status_t status = tutti_copy(pieces, count);
    if (status != TUTTI_OK) return mpi_error(status);
  }
  return MPI_SUCCESS;
}

static int copy_elements(const buffer_t* buffer, char* first, size_t count, char* copy,
                         direction_t direction) {
  struct iovec packed = {copy, count * buffer->type->super.size};
  if (packed.iov_len == 0) return MPI_SUCCESS;
  const bool converts = !buffer->is_shadow && is_on_host(buffer, first);
  opal_convertor_t* walk = opal_convertor_create(opal_local_arch, 0);
  if (!walk) return MPI_ERR_NO_MEM;
  (converts && direction == FROM_COPY
       ? opal_convertor_prepare_for_recv
       : opal_convertor_prepare_for_send)(walk, &buffer->type->super, count, first);
  int error = MPI_SUCCESS;
  if (converts) {
    uint32_t pieces = 1;
    size_t bytes = packed.iov_len;
    (direction == TO_COPY ? opal_convertor_pack : opal_convertor_unpack)(walk, &packed, &pieces,
                                                                         &bytes);
  } else {
    error = copy_segments(walk, first, copy, buffer->is_shadow, direction);
  }
  OBJ_RELEASE(walk);
  return error;
}

/* The elements from the first of any block to the last. MPI's displacements may be negative. */
typedef struct {
  ptrdiff_t first;
  size_t count;
} range_t;

static range_t range_of(const buffer_t* buffer) {
  if (!buffer->displacements) return (range_t){0, elements_before(buffer, buffer->blocks)};
  ptrdiff_t first = PTRDIFF_MAX;
  ptrdiff_t end = PTRDIFF_MIN;
  for (int block = 0; block < buffer->blocks; ++block) {
    const ptrdiff_t at = buffer->displacements[block];
    if (buffer->counts[block] == 0) continue;
    if (at < first) first = at;
    if (at + buffer->counts[block] > end) end = at + buffer->counts[block];
  }
  return end < first ? (range_t){0, 0} : (range_t){first, end - first};
}

/* In a shadow: what stands for the buffer's address. */
static char* shadow_origin(const buffer_t* buffer) {
  const range_t range = range_of(buffer);
  ptrdiff_t gap = 0;
  opal_datatype_span(&buffer->type->super, range.count, &gap);
  return offset_by(buffer->copy, -gap - range.first * extent_of(buffer));
}

static int copy_blocks(const buffer_t* buffer, direction_t direction) {
  char* const start = buffer->is_shadow ? shadow_origin(buffer) : buffer->copy;
  if (!buffer->displacements) {
    return copy_elements(buffer, element_at(buffer, 0), elements_before(buffer, buffer->blocks),
                         start, direction);
  }
  int error = MPI_SUCCESS;
  size_t packed = 0;
  for (int block = 0; block < buffer->blocks && error == MPI_SUCCESS; ++block) {
    const ptrdiff_t at = buffer->displacements[block];
    char* const copy =
        buffer->is_shadow ? offset_by(start, at * extent_of(buffer)) : start + packed;
    error = copy_elements(buffer, element_at(buffer, at), count_of(buffer, block), copy, direction);
    packed += count_of(buffer, block) * buffer->type->super.size;
  }
  return error;
}

static int make_copy(buffer_t* buffer, size_t bytes) {
  buffer->copy = malloc(bytes);
  if (!buffer->copy) return MPI_ERR_NO_MEM;
  return refresh_buffer(buffer);
}

int keep_arrays(buffer_t* buffer) {
  if (!buffer->counts) return MPI_SUCCESS;
  const size_t bytes = buffer->blocks * sizeof(int);
  buffer->kept = malloc(2 * bytes);
  if (!buffer->kept) return MPI_ERR_NO_MEM;
  buffer->counts = memcpy(buffer->kept, buffer->counts, bytes);
  if (buffer->displacements)
    buffer->displacements = memcpy(buffer->kept + buffer->blocks, buffer->displacements, bytes);
  return MPI_SUCCESS;
}

int describe_buffer(buffer_t* buffer, tutti_type_t type, tutti_buffer_t* described) {
  if (is_plain(buffer)) {
    describe_plain_buffer(buffer, type, tutti_type_size(type), described);
    return MPI_SUCCESS;
  }
  described->type = type;
  const size_t bytes = bytes_in(buffer);
  const int64_t each = buffer->type->super.size / tutti_type_size(type);
  const bool is_one = !buffer->counts && buffer->blocks == 1 && buffer->count == 1;
  const bool packs =
      bytes > 0 && (buffer->always_packs ||
                    !ompi_datatype_is_contiguous_memory_layout(buffer->type, is_one ? 1 : 2));
  const ptrdiff_t least = range_of(buffer).first; /* as Tutti takes no negative displacement */

  if (buffer->counts) {
    int64_t* numbers = buffer->numbers = malloc(2 * sizeof(int64_t) * buffer->blocks);
    if (!numbers) return MPI_ERR_NO_MEM;
    described->counts = numbers;
    described->displacements = numbers + buffer->blocks;
    for (int64_t block = 0, end = 0; block < buffer->blocks; end += numbers[block++]) {
      numbers[block] = each * buffer->counts[block];
      numbers[buffer->blocks + block] =
          buffer->displacements && !packs ? each * (buffer->displacements[block] - least) : end;
    }
  } else {
    described->count = each * buffer->count * buffer->blocks;
  }
  const int error = packs ? make_copy(buffer, bytes) : MPI_SUCCESS;
  described->data =
      packs ? buffer->copy : offset_by(element_at(buffer, least), buffer->type->super.true_lb);
  return error;
}

bool is_on_device(const buffer_t* buffer) {
  return bytes_in(buffer) > 0 && !is_on_host(buffer, element_at(buffer, range_of(buffer).first));
}

int shadow_buffer(buffer_t* buffer, void** data) {
  *data = (void*)buffer->data;
  if (!is_on_device(buffer)) return MPI_SUCCESS;
  ptrdiff_t gap = 0;
  buffer->is_shadow = true;
  const int error =
      make_copy(buffer, opal_datatype_span(&buffer->type->super, range_of(buffer).count, &gap));
  *data = shadow_origin(buffer);
  return error;
}

int refresh_buffer(const buffer_t* buffer) {
  return buffer->copy && buffer->is_read ? copy_blocks(buffer, TO_COPY) : MPI_SUCCESS;
}

int restore_buffer(const buffer_t* buffer) {
  return buffer->copy && buffer->is_written ? copy_blocks(buffer, FROM_COPY) : MPI_SUCCESS;
}

void forget_description(buffer_t* buffer) {
  free(buffer->numbers);
  free(buffer->copy);
  buffer->numbers = NULL;
  buffer->copy = NULL;
}

void release_buffer(buffer_t* buffer) {
  forget_description(buffer);
  free(buffer->kept);
  if (buffer->made_type) OBJ_RELEASE(buffer->made_type);
}
