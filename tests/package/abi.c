/* The ABI as programs have compiled it in. This file compiles, as C99 and as C++, only while the
 * header agrees with it, and libtutti.so exports exactly its functions (scripts/test-package).
 * Add a line for what is new, and raise the size of a struct that grows. Change nothing else. */
#include <tutti/tutti.h>

/* NOLINTBEGIN(bugprone-*, performance-no-int-to-ptr, misc-redundant-expression) */
#define HOLDS(fact) extern char holds[(fact) ? 1 : -1]
#define SIZE(type, bytes) HOLDS(sizeof(type) == bytes)
/* Pointers to different types cannot be compared. */
#define FIELD(owner, offset, type, name) \
  HOLDS(offsetof(owner, name) == offset && sizeof(&((owner*)0)->name == (__typeof__(type)*)0))

SIZE(tutti_status_t, 4);
HOLDS(TUTTI_OK == 0 && TUTTI_IN_PROGRESS == 1 && TUTTI_ERROR_ARGUMENT == -1);
HOLDS(TUTTI_ERROR_SETTING == -2 && TUTTI_ERROR_UNSUPPORTED == -3 && TUTTI_ERROR_TIMEOUT == -4);
HOLDS(TUTTI_ERROR_MISMATCH == -5 && TUTTI_ERROR_PEER == -6 && TUTTI_ERROR_ABORTED == -7);
HOLDS(TUTTI_ERROR_SYSTEM == -8);

SIZE(tutti_collective_t, 4);
HOLDS(TUTTI_ALLGATHER == 0 && TUTTI_ALLGATHERV == 1 && TUTTI_ALLREDUCE == 2 && TUTTI_ALLTOALL == 3);
HOLDS(TUTTI_ALLTOALLV == 4 && TUTTI_BARRIER == 5 && TUTTI_BCAST == 6 && TUTTI_GATHER == 7);
HOLDS(TUTTI_GATHERV == 8 && TUTTI_REDUCE == 9 && TUTTI_REDUCE_SCATTER == 10);
HOLDS(TUTTI_REDUCE_SCATTERV == 11 && TUTTI_SCATTER == 12 && TUTTI_SCATTERV == 13);
HOLDS(TUTTI_SEND == 14 && TUTTI_RECV == 15);

SIZE(tutti_type_t, 4);
HOLDS(TUTTI_UINT8 == 0 && TUTTI_INT8 == 1 && TUTTI_UINT16 == 2 && TUTTI_INT16 == 3);
HOLDS(TUTTI_UINT32 == 4 && TUTTI_INT32 == 5 && TUTTI_UINT64 == 6 && TUTTI_INT64 == 7);
HOLDS(TUTTI_FLOAT16 == 8 && TUTTI_BFLOAT16 == 9 && TUTTI_FLOAT32 == 10 && TUTTI_FLOAT64 == 11);
HOLDS(TUTTI_FLOAT8_E4M3 == 12 && TUTTI_FLOAT8_E5M2 == 13);

SIZE(tutti_op_t, 4);
HOLDS(TUTTI_SUM == 0 && TUTTI_PROD == 1 && TUTTI_MIN == 2 && TUTTI_MAX == 3 && TUTTI_AVG == 4);
HOLDS(TUTTI_LAND == 5 && TUTTI_LOR == 6 && TUTTI_LXOR == 7 && TUTTI_BAND == 8 && TUTTI_BOR == 9);
HOLDS(TUTTI_BXOR == 10 && TUTTI_SCALED_SUM == 11);

SIZE(tutti_memory_t, 4);
HOLDS(TUTTI_MEMORY_DETECT == 0 && TUTTI_MEMORY_HOST == 1 && TUTTI_MEMORY_CUDA == 2);
HOLDS(TUTTI_MEMORY_CUDA_MANAGED == 3);

SIZE(tutti_topic_t, 4);
HOLDS(TUTTI_TOPIC_TOPOLOGY == 0 && TUTTI_TOPIC_TOPOLOGY_FILE == 1 && TUTTI_TOPIC_SETTINGS == 2);
HOLDS(TUTTI_TOPIC_SCORE_MAP == 3 && TUTTI_TOPIC_RECORDS == 4 && TUTTI_TOPIC_CANDIDATES == 5);
HOLDS(TUTTI_TOPIC_TUNE_FILE == 6 && TUTTI_TOPIC_CHOICE == 7 && TUTTI_TOPIC_ADVICE == 8);

HOLDS(TUTTI_MOST_RANKS == 1024 && TUTTI_CALL_DEVICE_COUNTS == 1 && TUTTI_TEAM_REPRODUCIBLE == 1);
HOLDS(TUTTI_TEAM_MIXED_MEMORY == 2 && TUTTI_TEAM_NO_DEFAULT_TIMEOUT == 4);
HOLDS(TUTTI_TEAM_HOLD_STREAMS == 8 && TUTTI_TEAM_LAZY_CONNECT == 16 && TUTTI_TEAM_RUN_AHEAD == 32 &&
      TUTTI_CALL_DEVICE_SCALE == 2);
HOLDS(~TUTTI_TEAM_REPRODUCIBLE == UINT64_MAX - 1); /* clearing one flag keeps all the others */

SIZE(tutti_id_t, 128);
FIELD(tutti_id_t, 0, unsigned char[128], bytes);

SIZE(tutti_bootstrap_t, 24);
FIELD(tutti_bootstrap_t, 0, tutti_status_t (*)(void*, const void*, void*, size_t), start);
FIELD(tutti_bootstrap_t, 8, tutti_status_t (*)(void*), test);
FIELD(tutti_bootstrap_t, 16, void*, context);

SIZE(tutti_team_options_t, 168);
FIELD(tutti_team_options_t, 0, size_t, struct_size);
FIELD(tutti_team_options_t, 8, uint64_t, flags);
FIELD(tutti_team_options_t, 16, const tutti_id_t*, id);
FIELD(tutti_team_options_t, 24, tutti_bootstrap_t, bootstrap);
FIELD(tutti_team_options_t, 48, tutti_team_t*, parent);
FIELD(tutti_team_options_t, 56, const int32_t*, members);
FIELD(tutti_team_options_t, 64, uint64_t, tag);
FIELD(tutti_team_options_t, 72, int32_t, rank);
FIELD(tutti_team_options_t, 76, int32_t, size);
FIELD(tutti_team_options_t, 80, int32_t, device);
FIELD(tutti_team_options_t, 84, int32_t, max_sms);
FIELD(tutti_team_options_t, 88, double, timeout);
FIELD(tutti_team_options_t, 96, const char*, name);
FIELD(tutti_team_options_t, 104, const char*, transports);
FIELD(tutti_team_options_t, 112, const char*, tune);
FIELD(tutti_team_options_t, 120, const char*, ucc_prefix);
FIELD(tutti_team_options_t, 128, void (*)(void*), progress);
FIELD(tutti_team_options_t, 136, void*, progress_context);
FIELD(tutti_team_options_t, 144, void (*)(void*, tutti_status_t, const char*), on_failure);
FIELD(tutti_team_options_t, 152, void*, failure_context);
FIELD(tutti_team_options_t, 160, const char*, interface_name);

SIZE(tutti_buffer_t, 40);
FIELD(tutti_buffer_t, 0, void*, data);
FIELD(tutti_buffer_t, 8, int64_t, count);
FIELD(tutti_buffer_t, 16, const int64_t*, counts);
FIELD(tutti_buffer_t, 24, const int64_t*, displacements);
FIELD(tutti_buffer_t, 32, tutti_type_t, type);
FIELD(tutti_buffer_t, 36, tutti_memory_t, memory);

HOLDS(TUTTI_MAX_ROW_LENGTH == 16384);
SIZE(tutti_norm_t, 72);
FIELD(tutti_norm_t, 0, size_t, struct_size);
FIELD(tutti_norm_t, 8, int64_t, row_length);
FIELD(tutti_norm_t, 16, double, epsilon);
FIELD(tutti_norm_t, 24, const void*, weight);
FIELD(tutti_norm_t, 32, const void*, residual);
FIELD(tutti_norm_t, 40, void*, new_residual);
FIELD(tutti_norm_t, 48, const float*, scale);
FIELD(tutti_norm_t, 56, float*, row_scales);
FIELD(tutti_norm_t, 64, void*, workspace);

SIZE(tutti_call_t, 144);
FIELD(tutti_call_t, 0, size_t, struct_size);
FIELD(tutti_call_t, 8, tutti_collective_t, collective);
FIELD(tutti_call_t, 12, tutti_op_t, op);
FIELD(tutti_call_t, 16, int32_t, root);
FIELD(tutti_call_t, 20, int32_t, peer);
FIELD(tutti_call_t, 24, int32_t, tag);
FIELD(tutti_call_t, 28, uint32_t, flags);
FIELD(tutti_call_t, 32, double, scale);
FIELD(tutti_call_t, 40, double, timeout);
FIELD(tutti_call_t, 48, tutti_buffer_t, input);
FIELD(tutti_call_t, 88, tutti_buffer_t, output);
FIELD(tutti_call_t, 128, const tutti_norm_t*, norm);
FIELD(tutti_call_t, 136, const void*, input_scale);

SIZE(tutti_device_team_t, 88);
FIELD(tutti_device_team_t, 0, int32_t, rank);
FIELD(tutti_device_team_t, 4, int32_t, size);
FIELD(tutti_device_team_t, 8, void* const*, buffers);
FIELD(tutti_device_team_t, 16, int32_t, barrier_count);
FIELD(tutti_device_team_t, 20, float, timeout);
FIELD(tutti_device_team_t, 24, void* const*, barriers);
FIELD(tutti_device_team_t, 32, uint64_t*, epochs);
FIELD(tutti_device_team_t, 40, uint64_t*, failed);
FIELD(tutti_device_team_t, 48, uint64_t*, all_failed);
FIELD(tutti_device_team_t, 56, uint64_t*, abort);
FIELD(tutti_device_team_t, 64, uint64_t*, stalls);
FIELD(tutti_device_team_t, 72, uint64_t*, stalled_in);
FIELD(tutti_device_team_t, 80, uint64_t*, misuse);

SIZE(tutti_piece_t, 24);
FIELD(tutti_piece_t, 0, void*, to);
FIELD(tutti_piece_t, 8, const void*, from);
FIELD(tutti_piece_t, 16, size_t, bytes);

SIZE(tutti_query_t, 64);
FIELD(tutti_query_t, 0, size_t, struct_size);
FIELD(tutti_query_t, 8, tutti_topic_t, topic);
FIELD(tutti_query_t, 12, int32_t, ranks);
FIELD(tutti_query_t, 16, tutti_team_t*, team);
FIELD(tutti_query_t, 24, const char*, topology_file);
FIELD(tutti_query_t, 32, int32_t, mps);
FIELD(tutti_query_t, 36, int32_t, reserved);
FIELD(tutti_query_t, 40, const char* const*, records);
FIELD(tutti_query_t, 48, tutti_collective_t, collective);
FIELD(tutti_query_t, 52, tutti_memory_t, memory);
FIELD(tutti_query_t, 56, uint64_t, bytes);

/* A declaration that differs from the header's is an error. */
#ifdef __cplusplus
extern "C" {
#endif
const char* tutti_last_error(void);
const char* tutti_status_name(tutti_status_t);
const char* tutti_version(void);
const char* tutti_collective_name(tutti_collective_t);
const char* tutti_type_name(tutti_type_t);
const char* tutti_op_name(tutti_op_t);
const char* tutti_memory_name(tutti_memory_t);
size_t tutti_type_size(tutti_type_t);
tutti_status_t tutti_id_create(tutti_id_t*);
tutti_status_t tutti_team_create(const tutti_team_options_t*, tutti_team_t**);
tutti_status_t tutti_team_create_async(const tutti_team_options_t*, tutti_team_t**,
                                       tutti_request_t**);
tutti_status_t tutti_team_split(tutti_team_t*, int32_t, int32_t, const tutti_team_options_t*,
                                tutti_team_t**);
tutti_status_t tutti_team_prepare(tutti_team_t*, tutti_memory_t);
tutti_status_t tutti_team_destroy(tutti_team_t*);
tutti_status_t tutti_team_abort(tutti_team_t*);
tutti_status_t tutti_team_status(const tutti_team_t*);
tutti_status_t tutti_team_survivors(const tutti_team_t*, int32_t*, int32_t*);
tutti_status_t tutti_call_async(tutti_team_t*, const tutti_call_t*, tutti_request_t**);
tutti_status_t tutti_probe(tutti_team_t*, int32_t, int32_t*);
tutti_status_t tutti_team_record(const tutti_team_t*, const char*);
int32_t tutti_team_rank(const tutti_team_t*);
int32_t tutti_team_size(const tutti_team_t*);
const char* tutti_team_last_choice(const tutti_team_t*);
tutti_status_t tutti_call(tutti_team_t*, const tutti_call_t*, tutti_stream_t);
tutti_status_t tutti_prepare(tutti_team_t*, const tutti_call_t*, size_t, tutti_request_t**);
tutti_status_t tutti_start(tutti_request_t*, tutti_stream_t);
tutti_status_t tutti_test(tutti_request_t*);
tutti_status_t tutti_wait(tutti_request_t*);
void tutti_request_free(tutti_request_t*);
tutti_status_t tutti_allgather(tutti_team_t*, const void*, void*, int64_t, tutti_type_t,
                               tutti_stream_t);
tutti_status_t tutti_allreduce(tutti_team_t*, const void*, void*, int64_t, tutti_type_t, tutti_op_t,
                               tutti_stream_t);
tutti_status_t tutti_alltoallv(tutti_team_t*, const void*, const int64_t*, const int64_t*, void*,
                               const int64_t*, const int64_t*, tutti_type_t, tutti_stream_t);
tutti_status_t tutti_barrier(tutti_team_t*, tutti_stream_t);
tutti_status_t tutti_send(tutti_team_t*, const void*, int64_t, tutti_type_t, int32_t, int32_t,
                          tutti_stream_t);
tutti_status_t tutti_recv(tutti_team_t*, void*, int64_t, tutti_type_t, int32_t, int32_t,
                          tutti_stream_t);
tutti_memory_t tutti_memory_of(const void*);
tutti_status_t tutti_copy(const tutti_piece_t*, size_t);
int tutti_statistics_wanted(void);
tutti_status_t tutti_alloc(int32_t, size_t, void**);
tutti_status_t tutti_free(void*);
tutti_status_t tutti_register(tutti_team_t*, void*, size_t, tutti_registration_t**);
tutti_status_t tutti_deregister(tutti_team_t*, tutti_registration_t*);
void* tutti_peer_pointer(const tutti_registration_t*, int32_t);
tutti_status_t tutti_device_team(const tutti_registration_t*, tutti_device_team_t*);
tutti_status_t tutti_report(const tutti_query_t*, const char**);
tutti_status_t tutti_alltoall(tutti_team_t*, const void*, void*, int64_t, tutti_type_t,
                              tutti_stream_t);
tutti_status_t tutti_bcast(tutti_team_t*, const void*, void*, int64_t, tutti_type_t, int32_t,
                           tutti_stream_t);
tutti_status_t tutti_gather(tutti_team_t*, const void*, void*, int64_t, tutti_type_t, int32_t,
                            tutti_stream_t);
tutti_status_t tutti_reduce(tutti_team_t*, const void*, void*, int64_t, tutti_type_t, tutti_op_t,
                            int32_t, tutti_stream_t);
tutti_status_t tutti_reduce_scatter(tutti_team_t*, const void*, void*, int64_t, tutti_type_t,
                                    tutti_op_t, tutti_stream_t);
tutti_status_t tutti_scatter(tutti_team_t*, const void*, void*, int64_t, tutti_type_t, int32_t,
                             tutti_stream_t);
tutti_status_t tutti_id_create_for_hosts(const char*, tutti_id_t*);
tutti_status_t tutti_team_connect(tutti_team_t*, const int32_t*, size_t, tutti_memory_t);
tutti_status_t tutti_team_prepare_async(tutti_team_t*, tutti_memory_t, tutti_request_t**);
tutti_status_t tutti_deregister_local(tutti_team_t*, tutti_registration_t*);
#ifdef __cplusplus
}
#endif

/* These are no constant expressions. */
int main(void) {
  return !((intptr_t)TUTTI_NO_STREAM == -1 && (intptr_t)TUTTI_IN_PLACE == -1 &&
           TUTTI_NO_TIMEOUT == -1.0 && tutti_team_defaults().device == -1);
}
/* NOLINTEND(bugprone-*, performance-no-int-to-ptr, misc-redundant-expression) */
