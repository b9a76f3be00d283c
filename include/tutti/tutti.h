/* Tutti: collective communication for GPUs and hosts.
 *
 *   tutti_team_t* team;
 *   tutti_team_create(NULL, &team);
 *   tutti_allreduce(team, in, out, count, TUTTI_FLOAT32, TUTTI_SUM, stream);
 *   tutti_team_destroy(team);
 *
 * Every function is thread-safe. Structs that begin with `struct_size` may grow at their end:
 * make them with the inline functions beside them.
 *
 * docs/guide/tutorial.md is the place to start. scripts/reference makes docs/reference/api.md from
 * the comments below, so each declaration and field has one.
 */
#ifndef TUTTI_TUTTI_H
#define TUTTI_TUTTI_H

/* NOLINTBEGIN(modernize-*, performance-no-int-to-ptr, readability-identifier-naming): this is C. */
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define TUTTI_API __attribute__((visibility("default")))

#ifdef __cplusplus
#define TUTTI_ENUM(name) enum name : int32_t
extern "C" {
#else
#define TUTTI_ENUM(name) enum name
#endif

/* ---- Errors and versions ---- */

/* What most functions return. Errors are negative, and `tutti_last_error` has the message. From
 * `TUTTI_ERROR_TIMEOUT` down, an error fails the team for good, unless it comes from
 * `tutti_team_record` or from a function that takes no team. */
typedef TUTTI_ENUM(tutti_status){
    TUTTI_OK = 0,                 /* Success. */
    TUTTI_IN_PROGRESS = 1,        /* The request has not completed; from `tutti_test` alone. */
    TUTTI_ERROR_ARGUMENT = -1,    /* Nothing was started, and the peers still wait for the call. */
    TUTTI_ERROR_SETTING = -2,     /* A bad environment variable, tune string or file. */
    TUTTI_ERROR_UNSUPPORTED = -3, /* No transport can run this; the same on all ranks. */
    TUTTI_ERROR_TIMEOUT = -4,     /* A deadline passed. */
    TUTTI_ERROR_MISMATCH = -5,    /* Ranks disagree on a call or a setting. */
    TUTTI_ERROR_PEER = -6,        /* Another rank died, left or aborted. */
    TUTTI_ERROR_ABORTED = -7,     /* `tutti_team_abort` was called on this rank. */
    TUTTI_ERROR_SYSTEM = -8,      /* The operating system, CUDA or NCCL reported an error. */
} tutti_status_t;

/* Returns the message of the calling thread's latest error, which names the rank, call or argument
 * at fault. The string is valid until the thread's next error. */
TUTTI_API const char* tutti_last_error(void);

/* Returns a short name for a status, such as "timed out". */
TUTTI_API const char* tutti_status_name(tutti_status_t status);

/* The version of this header. */
#define TUTTI_VERSION_MAJOR 0
#define TUTTI_VERSION_MINOR 1
#define TUTTI_VERSION_PATCH 0

/* Returns the version of the library that is loaded, such as "0.1.0". */
TUTTI_API const char* tutti_version(void);

/* ---- Types and constants ---- */

/* What a call does. The collectives mean what they mean in MPI. */
typedef TUTTI_ENUM(tutti_collective){
    TUTTI_ALLGATHER,       /* Every rank gets every rank's block. */
    TUTTI_ALLGATHERV,      /* The same, with a count for each rank. */
    TUTTI_ALLREDUCE,       /* Every rank gets the reduction of all inputs. */
    TUTTI_ALLTOALL,        /* Rank j gets block j of every rank. */
    TUTTI_ALLTOALLV,       /* The same, with a count for each pair. */
    TUTTI_BARRIER,         /* Completes once every rank has reached it. */
    TUTTI_BCAST,           /* Every rank gets the root's input. */
    TUTTI_GATHER,          /* The root gets every rank's block. */
    TUTTI_GATHERV,         /* The same, with a count for each rank. */
    TUTTI_REDUCE,          /* The root gets the reduction of all inputs. */
    TUTTI_REDUCE_SCATTER,  /* Rank j gets block j of the reduction of all inputs. */
    TUTTI_REDUCE_SCATTERV, /* The same, with a count for each rank. */
    TUTTI_SCATTER,         /* Rank j gets block j of the root's input. */
    TUTTI_SCATTERV,        /* The same, with a count for each rank. */
    TUTTI_SEND,            /* Point-to-point: sends `input` to `peer`. */
    TUTTI_RECV,            /* Point-to-point: receives `output` from `peer`. */
} tutti_collective_t;

/* The type of a buffer's elements. */
typedef TUTTI_ENUM(tutti_type){
    TUTTI_UINT8,   TUTTI_INT8,    TUTTI_UINT16,      TUTTI_INT16,       TUTTI_UINT32,
    TUTTI_INT32,   TUTTI_UINT64,  TUTTI_INT64,       TUTTI_FLOAT16,     TUTTI_BFLOAT16,
    TUTTI_FLOAT32, TUTTI_FLOAT64, TUTTI_FLOAT8_E4M3, TUTTI_FLOAT8_E5M2,
} tutti_type_t;

/* A reduction operation. */
typedef TUTTI_ENUM(tutti_op){
    TUTTI_SUM,        /* Sum; all types. */
    TUTTI_PROD,       /* Product; all types but float8. */
    TUTTI_MIN,        /* Minimum; all types. */
    TUTTI_MAX,        /* Maximum; all types. */
    TUTTI_AVG,        /* The sum divided by the number of ranks; all types. */
    TUTTI_LAND,       /* Logical and; integers. */
    TUTTI_LOR,        /* Logical or; integers. */
    TUTTI_LXOR,       /* Logical exclusive or; integers. */
    TUTTI_BAND,       /* Bitwise and; integers. */
    TUTTI_BOR,        /* Bitwise or; integers. */
    TUTTI_BXOR,       /* Bitwise exclusive or; integers. */
    TUTTI_SCALED_SUM, /* The sum of each input times the call's `scale`; floats but float8. */
} tutti_op_t;

/* Where a buffer is. */
typedef TUTTI_ENUM(tutti_memory){
    TUTTI_MEMORY_DETECT,       /* Not given: Tutti asks the CUDA driver. */
    TUTTI_MEMORY_HOST,         /* Host memory, pinned or not. */
    TUTTI_MEMORY_CUDA,         /* Anything that the team's GPU can address. */
    TUTTI_MEMORY_CUDA_MANAGED, /* From `cudaMallocManaged`. */
} tutti_memory_t;

/* Returns a name such as "reduce_scatter", or NULL for an unknown value. This enum and the next
 * three count from 0 without gaps, so a loop can list their names. */
TUTTI_API const char* tutti_collective_name(tutti_collective_t collective);

/* Returns a name such as "float32", or NULL for an unknown value. */
TUTTI_API const char* tutti_type_name(tutti_type_t type);

/* Returns a name such as "sum", or NULL for an unknown value. */
TUTTI_API const char* tutti_op_name(tutti_op_t op);

/* Returns a name such as "cuda", or NULL for an unknown value. */
TUTTI_API const char* tutti_memory_name(tutti_memory_t memory);

/* Returns the bytes in one element, or 0 for an unknown type. */
TUTTI_API size_t tutti_type_size(tutti_type_t type);

/* A `cudaStream_t`, which needs no cast. NULL is CUDA's default stream. */
typedef struct CUstream_st* tutti_stream_t;

/* In place of a stream: the call is not ordered on any stream. */
#define TUTTI_NO_STREAM ((tutti_stream_t)(intptr_t)-1)

/* In place of a buffer's address: that side of the call lies within the other buffer. It stands for
 * the smaller buffer, or for either where both have the same size. */
#define TUTTI_IN_PLACE ((void*)(intptr_t)-1)

/* In place of a timeout in seconds: wait for ever. A timeout of 0 takes the default. */
#define TUTTI_NO_TIMEOUT (-1.0)

/* ---- Teams ---- */

/* A group of ranks that communicate: a communicator, in MPI and NCCL. A rank is a process or a
 * thread, and uses at most one GPU. */
typedef struct tutti_team tutti_team_t;

/* One or more calls that have been checked, and can be started any number of times. One thread at a
 * time may use a request. */
typedef struct tutti_request tutti_request_t;

/* The largest team in this release. A later one may allow more, so size arrays by
 * `tutti_team_size`. */
#define TUTTI_MOST_RANKS 1024

/* Names one team, much as `ncclUniqueId` does. */
typedef struct tutti_id {
  unsigned char bytes[128]; /* Opaque. Copy them as they are. */
} tutti_id_t;

/* Makes a new id for ranks on one host. One rank calls this and hands the id to the others, by any
 * means. All then pass it to `tutti_team_create` in `options.id`. */
TUTTI_API tutti_status_t tutti_id_create(tutti_id_t* id);

/* The same for ranks on any hosts. They meet at a thread and a TCP port of the calling process,
 * which need not be a rank, and has to run until the team has formed. `interface_name` is as in the
 * team's options. */
TUTTI_API tutti_status_t tutti_id_create_for_hosts(const char* interface_name, tutti_id_t* id);

/* The caller's own allgather, such as MPI's, by which the ranks of a new team find each other.
 * Tutti uses it only while the team forms, one allgather at a time, and only on a thread that is
 * inside a Tutti function. Neither callback may call Tutti on the same team. */
typedef struct tutti_bootstrap {
  /* Begins to gather `bytes` from each rank's `mine` into `all`, in rank order. */
  tutti_status_t (*start)(void* context, const void* mine, void* all, size_t bytes);
  /* Returns `TUTTI_IN_PROGRESS` until that has completed. NULL if `start` blocks. */
  tutti_status_t (*test)(void* context);
  /* Passed to both. It has to last until the team has formed or is destroyed. */
  void* context;
} tutti_bootstrap_t;

/* A team flag: use only reductions whose bits do not depend on the size of the call. */
#define TUTTI_TEAM_REPRODUCIBLE UINT64_C(1)

/* A team flag: in one call, some ranks may pass host memory and others device memory. The team's
 * calls then take no stream. */
#define TUTTI_TEAM_MIXED_MEMORY UINT64_C(2)

/* A team flag: calls have no deadline unless an option, the call or `TUTTI_TIMEOUT` gives one. */
#define TUTTI_TEAM_NO_DEFAULT_TIMEOUT UINT64_C(4)

/* A team flag: as in NCCL, a stream gets past a failed call on device memory only once this rank
 * calls `tutti_team_abort` or `tutti_team_destroy`. Some thread has to poll `tutti_team_status`. */
#define TUTTI_TEAM_HOLD_STREAMS UINT64_C(8)

/* A team flag: `tutti_team_prepare` sets up collectives alone, which takes less time and memory. As
 * in NCCL, a pair of ranks connects at its first message, or in `tutti_team_connect`. */
#define TUTTI_TEAM_LAZY_CONNECT UINT64_C(16)

/* A team flag: as in MPI, a short bcast, gather(v), reduce or scatter(v) on host memory waits only
 * for the ranks whose data it needs. A mismatch may then be named only at a later call. */
#define TUTTI_TEAM_RUN_AHEAD UINT64_C(32)

/* How to make a team. Start from `tutti_team_defaults`. At most one of `id`, `bootstrap` and
 * `parent` says who the ranks are; with none of them, the launcher's environment does. */
typedef struct tutti_team_options {
  size_t struct_size; /* Set by `tutti_team_defaults`. */
  uint64_t flags;     /* `TUTTI_TEAM_*` flags; the same on all ranks. */

  const tutti_id_t* id;        /* The ranks are those with this id. Needs `rank` and `size`. */
  tutti_bootstrap_t bootstrap; /* The ranks are this allgather's. Needs `rank` and `size`. */
  /* The ranks are some of this team's, which may have failed. Needs `members` and `size`. Only the
   * members call `tutti_team_create`. */
  tutti_team_t* parent;
  const int32_t* members; /* `size` of the parent's ranks, in their new order. */
  uint64_t tag;           /* Tells apart teams of the same members that form at the same time. */
  int32_t rank;           /* The caller's rank, with `id` or `bootstrap`. */
  int32_t size;           /* The number of ranks, with `id`, `bootstrap` or `parent`. */

  int32_t device;         /* A CUDA ordinal, or -1 for the GPU of the first device call. */
  int32_t max_sms;        /* The most SMs that a kernel takes; 0 for `TUTTI_MAX_SMS`. */
  double timeout;         /* Seconds that a call waits for a peer; 0 for `TUTTI_TIMEOUT`. */
  const char* name;       /* What error messages call the team. May be NULL, like the next three. */
  const char* transports; /* The transports to use, in place of `TUTTI_TLS`. */
  const char* tune;       /* Overrides the environment's, as "cuda=allgather:@ring; shm=0". */
  const char* ucc_prefix; /* With "OMPI", `OMPI_UCC_TLS` is read ahead of `UCC_TLS`, and so on. */

  /* If not NULL, called again and again while a Tutti function waits, on the waiting thread, so
   * that another library can make progress. It may use other teams. */
  void (*progress)(void* context);
  void* progress_context; /* Passed to `progress`. */

  /* If not NULL, called once, on any thread, when the team fails: after the peers have been told,
   * and before any stream gets past one of the team's calls or any function reports the failure. So
   * a program that ends itself here never sees a failed call's output. Of the team's functions it
   * may call only `tutti_team_record`. */
  void (*on_failure)(void* context, tutti_status_t status, const char* message);
  void* failure_context; /* Passed to `on_failure`. */

  const char* interface_name; /* Between hosts, as "eth0"; NULL for `TUTTI_INTERFACE`. */
} tutti_team_options_t;

/* Returns the default options, which a NULL `options` also stands for. */
static inline tutti_team_options_t tutti_team_defaults(void) {
  tutti_team_options_t options;
  memset(&options, 0, sizeof options);
  options.struct_size = sizeof options;
  options.device = -1;
  return options;
}

/* Makes a team, and waits until all of its ranks have joined. With NULL for `options`, the ranks
 * are those of the launcher: `tutti_run`, torchrun, mpirun, mpiexec or srun. With no launcher the
 * team has one rank. On an error `*team` is NULL. */
TUTTI_API tutti_status_t tutti_team_create(const tutti_team_options_t* options,
                                           tutti_team_t** team);

/* Like `tutti_team_create`, but returns at once. The team takes calls straight away, and runs them
 * once it has formed. `*formed` is a running request that completes then, and has to be freed. */
TUTTI_API tutti_status_t tutti_team_create_async(const tutti_team_options_t* options,
                                                 tutti_team_t** team, tutti_request_t** formed);

/* Splits a team, as `MPI_Comm_split` does. Collective over `parent`. Ranks with the same `color`
 * form a team, ordered by `key` and then by their rank in the parent. A negative color gives NULL.
 * `options` may be NULL, and sets none of `id`, `bootstrap`, `parent` and `members`. The new team
 * inherits no options. */
TUTTI_API tutti_status_t tutti_team_split(tutti_team_t* parent, int32_t color, int32_t key,
                                          const tutti_team_options_t* options, tutti_team_t** team);

/* Does now the set-up for calls on this kind of `memory` and, up to 16 ranks, for send and receive
 * within each node. Collective, and needed before a graph capture. A team with no GPU takes the
 * thread's current one. NCCL waits for its first call wherever another algorithm can stand in. */
TUTTI_API tutti_status_t tutti_team_prepare(tutti_team_t* team, tutti_memory_t memory);

/* Like `tutti_team_prepare`, but waits for no peer, and the team need not have formed. `*prepared`
 * is a running request, and has to be freed. Wait for it before a capture. */
TUTTI_API tutti_status_t tutti_team_prepare_async(tutti_team_t* team, tutti_memory_t memory,
                                                  tutti_request_t** prepared);

/* Does now the set-up for send and receive on this kind of `memory` with `count` `peers`, on any
 * nodes. It waits for each that is not yet connected to do the same, or to begin its first message
 * with this rank. No other rank takes part, and it may be called during a graph capture. */
TUTTI_API tutti_status_t tutti_team_connect(tutti_team_t* team, const int32_t* peers, size_t count,
                                            tutti_memory_t memory);

/* Waits for the team's calls and for the threads that are in them, then frees the team whatever it
 * returns. It returns the team's error, if it has failed. To end calls that wait for a peer, call
 * `tutti_team_abort` first. New calls are refused from the moment it begins, and no graph that
 * holds the team's calls may be launched afterwards. NULL is harmless. */
TUTTI_API tutti_status_t tutti_team_destroy(tutti_team_t* team);

/* Fails the team on all ranks: its calls end with an error, and its streams drain. Any thread of
 * any one rank may call it. Unlike `ncclCommAbort`, it does not free the team. */
TUTTI_API tutti_status_t tutti_team_abort(tutti_team_t* team);

/* Returns `TUTTI_OK`, or the error that failed the team, like `ncclCommGetAsyncError`. Never waits.
 * Ask it before you trust the output of a call on a stream or in a graph. */
TUTTI_API tutti_status_t tutti_team_status(const tutti_team_t* team);

/* Lists the ranks that have not died, destroyed the team or been cut off, in order, for
 * `options.members`. `ranks` has room for the team's size, and `*count` is set to their number.
 * Across hosts it may take seconds, and after a partition it fails on all sides but one. */
TUTTI_API tutti_status_t tutti_team_survivors(const tutti_team_t* team, int32_t* ranks,
                                              int32_t* count);

/* Writes this rank's last calls as a JSON file into `folder`, or with NULL into `TUTTI_RECORD_DIR`,
 * for `tutti_info --records`. Works while another thread waits, and after a failure. */
TUTTI_API tutti_status_t tutti_team_record(const tutti_team_t* team, const char* folder);

/* Returns the caller's rank, from 0, or -1 for a NULL team. */
TUTTI_API int32_t tutti_team_rank(const tutti_team_t* team);

/* Returns the number of ranks, or -1 for a NULL team. */
TUTTI_API int32_t tutti_team_size(const tutti_team_t* team);

/* Returns the transport and algorithm of the latest call, such as "cuda/packet", or "" before the
 * first. The string lives as long as the team. */
TUTTI_API const char* tutti_team_last_choice(const tutti_team_t* team);

/* ---- Collectives and send/recv ----
 *
 * These are shorthands for `tutti_call`, and take `stream` as it does. `count` is the elements in
 * one block, and N is the team's size. All ranks give the same count, type, op and root. A
 * reduction takes any op of its type but `TUTTI_SCALED_SUM`, which needs `tutti_call`. To work in
 * place, pass the address that each function names, or `TUTTI_IN_PLACE`. */

/* Gathers `count` elements from each rank's `input` into every rank's `output`, which holds N
 * blocks in rank order. In place, `input` is this rank's block of `output`. */
TUTTI_API tutti_status_t tutti_allgather(tutti_team_t* team, const void* input, void* output,
                                         int64_t count, tutti_type_t type, tutti_stream_t stream);

/* Reduces the ranks' `input` of `count` elements by `op`, and leaves the same result in every
 * rank's `output`. In place, `input` is `output`. */
TUTTI_API tutti_status_t tutti_allreduce(tutti_team_t* team, const void* input, void* output,
                                         int64_t count, tutti_type_t type, tutti_op_t op,
                                         tutti_stream_t stream);

/* Sends block j of `input` to rank j, and receives block i of `output` from rank i. Both hold N
 * blocks of `count` elements. In place, `input` is `output`. */
TUTTI_API tutti_status_t tutti_alltoall(tutti_team_t* team, const void* input, void* output,
                                        int64_t count, tutti_type_t type, tutti_stream_t stream);

/* Sends `input_counts[j]` elements at `input_displacements[j]` to rank j, and receives
 * `output_counts[i]` elements at `output_displacements[i]` from rank i. The four arrays are in host
 * memory, have N entries and count elements. NULL displacements pack the blocks in rank order. */
TUTTI_API tutti_status_t tutti_alltoallv(tutti_team_t* team, const void* input,
                                         const int64_t* input_counts,
                                         const int64_t* input_displacements, void* output,
                                         const int64_t* output_counts,
                                         const int64_t* output_displacements, tutti_type_t type,
                                         tutti_stream_t stream);

/* Completes once every rank has reached it. With a stream it holds up the stream, and not the host.
 * All ranks pass a stream or none does; otherwise use `tutti_call`, with a `memory` hint. */
TUTTI_API tutti_status_t tutti_barrier(tutti_team_t* team, tutti_stream_t stream);

/* Copies `count` elements from the root's `input` to every rank's `output`, the root's too. The
 * other ranks' `input` is ignored. In place, `input` is `output`. */
TUTTI_API tutti_status_t tutti_bcast(tutti_team_t* team, const void* input, void* output,
                                     int64_t count, tutti_type_t type, int32_t root,
                                     tutti_stream_t stream);

/* Gathers `count` elements from each rank's `input` into the root's `output`, which holds N blocks
 * in rank order. The other ranks' `output` may be NULL. In place, the root's `input` is its block
 * of `output`. */
TUTTI_API tutti_status_t tutti_gather(tutti_team_t* team, const void* input, void* output,
                                      int64_t count, tutti_type_t type, int32_t root,
                                      tutti_stream_t stream);

/* Reduces the ranks' `input` of `count` elements by `op` into the root's `output`. The other ranks'
 * `output` may be NULL. In place, the root's `input` is `output`. */
TUTTI_API tutti_status_t tutti_reduce(tutti_team_t* team, const void* input, void* output,
                                      int64_t count, tutti_type_t type, tutti_op_t op, int32_t root,
                                      tutti_stream_t stream);

/* Reduces the ranks' `input`, of N blocks of `count` elements, by `op`, and leaves block j of the
 * result in rank j's `output`. In place, `output` is this rank's block of `input`. */
TUTTI_API tutti_status_t tutti_reduce_scatter(tutti_team_t* team, const void* input, void* output,
                                              int64_t count, tutti_type_t type, tutti_op_t op,
                                              tutti_stream_t stream);

/* Copies block j of the root's `input`, which holds N blocks of `count` elements, to rank j's
 * `output`. The other ranks' `input` may be NULL. In place, the root's `output` is its block of
 * `input`. */
TUTTI_API tutti_status_t tutti_scatter(tutti_team_t* team, const void* input, void* output,
                                       int64_t count, tutti_type_t type, int32_t root,
                                       tutti_stream_t stream);

/* Sends `count` elements to rank `peer`, whose receive has the same count, type, tag and kind of
 * memory. `tag` is not negative. A send may wait for its receive, so give sends and receives that
 * depend on each other to one `tutti_prepare`. */
TUTTI_API tutti_status_t tutti_send(tutti_team_t* team, const void* input, int64_t count,
                                    tutti_type_t type, int32_t peer, int32_t tag,
                                    tutti_stream_t stream);

/* Receives the oldest message with this `tag` from rank `peer`. To receive from any rank, see
 * `tutti_probe`. On device memory, receive a peer's messages in the order sent. */
TUTTI_API tutti_status_t tutti_recv(tutti_team_t* team, void* output, int64_t count,
                                    tutti_type_t type, int32_t peer, int32_t tag,
                                    tutti_stream_t stream);

/* Looks for a message on host memory that has this `tag` and no receive yet, like `MPI_Iprobe` with
 * `MPI_ANY_SOURCE`. Sets `*peer` to its sender, whose messages `tutti_recv` then takes, or to -1.
 * Never waits, so call it until it finds one. Senders take turns. */
TUTTI_API tutti_status_t tutti_probe(tutti_team_t* team, int32_t tag, int32_t* peer);

/* ---- Calls and requests ---- */

/* The input or the output of a call. Any alignment works. Both have the same type, except that an
 * allreduce may reduce float16 or bfloat16 into float32, and a `tutti_norm_t` may write FP8. */
typedef struct tutti_buffer {
  void* data;                   /* Its address, or `TUTTI_IN_PLACE`. */
  int64_t count;                /* Elements in the whole buffer; unused beside `counts`. */
  const int64_t* counts;        /* On a v-collective's uneven side: elements for each rank. */
  const int64_t* displacements; /* In elements from `data`; NULL packs the blocks in rank order. */
  tutti_type_t type;            /* The same on all ranks. */
  tutti_memory_t memory;        /* A hint, which is trusted, and saves asking the driver. */
} tutti_buffer_t;

/* A call flag, for alltoallv on a GPU: `counts` and `displacements` are in device memory, and are
 * read each time the call runs. Each buffer's `count` is then the most that it holds. Counts that
 * do not fit fail the team, with `TUTTI_ERROR_MISMATCH`. The same on all ranks. */
#define TUTTI_CALL_DEVICE_COUNTS 1U

/* A call flag, for a call on a GPU: `input_scale` is in device memory, and is read each time the
 * call runs. Ranks may differ in this. */
#define TUTTI_CALL_DEVICE_SCALE 2U

/* The longest row of a `tutti_norm_t`. */
#define TUTTI_MAX_ROW_LENGTH 16384

/* Fuses a residual and RMSNorm into an allreduce or reduce_scatter that sums or averages float16,
 * bfloat16 or float32. Start from `tutti_norm_of`. For each row of the call's result:
 *
 *   new_residual = result + residual
 *   output = new_residual * weight / sqrt(mean(new_residual^2) + epsilon)
 *
 * An output of type `TUTTI_FLOAT8_E4M3` gets that divided by a scale, and needs either `scale` or
 * `row_scales`. All buffers are in the input's kind of memory, and but for the scales have its
 * type. `residual`, `new_residual` and `workspace` have as many elements as the output. */
typedef struct tutti_norm {
  size_t struct_size;   /* Set by `tutti_norm_of`. */
  int64_t row_length;   /* It divides the output's count; the same on all ranks. */
  double epsilon;       /* Not negative; the same on all ranks. */
  const void* weight;   /* `row_length` elements, or NULL for ones. */
  const void* residual; /* NULL for none. */
  void* new_residual;   /* It may be `residual`, or the input as for a call in place. */
  const float* scale;   /* One scale for all rows, which is read each time the call runs. */
  float* row_scales;    /* Gets a scale for each row: its largest magnitude over 448. */
  /* Needed only for an FP8 output where `new_residual` is `residual`, as no other buffer can then
   * hold the sums. The call may overwrite it. It may be the input, as for a call in place. */
  void* workspace;
} tutti_norm_t;

/* Returns a norm of rows that long, with no buffers yet. */
static inline tutti_norm_t tutti_norm_of(int64_t row_length, double epsilon) {
  tutti_norm_t norm;
  memset(&norm, 0, sizeof norm);
  norm.struct_size = sizeof norm;
  norm.row_length = row_length;
  norm.epsilon = epsilon;
  return norm;
}

/* Describes any collective, send or receive. Start from `tutti_call_of`, and set the fields that
 * the call uses. */
typedef struct tutti_call_spec {
  size_t struct_size;            /* Set by `tutti_call_of`. */
  tutti_collective_t collective; /* Set by `tutti_call_of`. */
  tutti_op_t op;                 /* For allreduce, reduce, reduce_scatter and reduce_scatterv. */
  int32_t root;                  /* For bcast, reduce, gather, scatter and their v-forms. */
  int32_t peer;                  /* The rank to send `input` to, or to receive `output` from. */
  int32_t tag;                   /* For send and receive; not negative. */
  uint32_t flags;                /* `TUTTI_CALL_*` flags. */
  double scale;                  /* For `TUTTI_SCALED_SUM`; the same on all ranks. */
  double timeout;                /* Seconds to wait for a peer; 0 for the team's. */
  tutti_buffer_t input;          /* What this rank sends. */
  tutti_buffer_t output;         /* What this rank receives. */
  const tutti_norm_t* norm;      /* NULL, or what to do with a reduction's result. */
  /* For an allreduce, reduce or reduce_scatter by `TUTTI_SUM`, as in NCCL's PreMulSum: NULL on all
   * ranks, or one element of the input's type, which may differ by rank. Each element of this
   * rank's input counts as its product with that, rounded to the type. */
  const void* input_scale;
} tutti_call_t;

/* Returns a call of this collective, with all other fields at their defaults. */
static inline tutti_call_t tutti_call_of(tutti_collective_t collective) {
  tutti_call_t call;
  memset(&call, 0, sizeof call);
  call.struct_size = sizeof call;
  call.collective = collective;
  return call;
}

/* Runs one call. All ranks make a team's collectives in the same order.
 *
 * With `TUTTI_NO_STREAM` it returns when the result is in place. It waits for no stream, so the
 * kernels and copies that write the input have to have finished.
 *
 * With a stream it returns when the call is queued there, or captured. If the call fails later, it
 * fills what it would have received with all-ones bytes, and `tutti_team_status` has the error. */
TUTTI_API tutti_status_t tutti_call(tutti_team_t* team, const tutti_call_t* call,
                                    tutti_stream_t stream);

/* Checks `count` calls, from 1 to 65,536, and makes a request of them. It keeps a copy of the calls
 * and of their arrays and scales in host memory, and involves no other rank.
 *
 * A request is what a group is in NCCL. Its collectives run in order. Its sends and receives run
 * together, so they cannot deadlock with each other. It may hold both; then they must not use each
 * other's results, and a stream runs the collectives first. */
TUTTI_API tutti_status_t tutti_prepare(tutti_team_t* team, const tutti_call_t* calls, size_t count,
                                       tutti_request_t** request);

/* Starts a request that is new or has completed. With a stream it queues the calls there, as
 * `tutti_call` does. With `TUTTI_NO_STREAM` they run in the background, and this waits for no peer;
 * but once the team has calls in a graph, it waits for any set-up that they need. */
TUTTI_API tutti_status_t tutti_start(tutti_request_t* request, tutti_stream_t stream);

/* Prepares one call and starts it with `TUTTI_NO_STREAM`, like `MPI_Iallreduce`. A short call on
 * host memory may complete at once, for which this polls its peers for up to about a microsecond.
 * `*request` is then NULL, as it is after an error. */
TUTTI_API tutti_status_t tutti_call_async(tutti_team_t* team, const tutti_call_t* call,
                                          tutti_request_t** request);

/* Returns `TUTTI_IN_PROGRESS` while the request runs, and then `TUTTI_OK` or its error. */
TUTTI_API tutti_status_t tutti_test(tutti_request_t* request);

/* Waits until the request has completed, and returns `TUTTI_OK` or its error. */
TUTTI_API tutti_status_t tutti_wait(tutti_request_t* request);

/* Frees a request, which every request needs. One that is running still runs to its end. This may
 * come after `tutti_team_destroy`. NULL is harmless. */
TUTTI_API void tutti_request_free(tutti_request_t* request);

/* ---- Registered buffers ----
 *
 * Registration is optional. A large collective whose buffers all ranks have registered is
 * zero-copy: the kernels use those buffers directly, in place of Tutti's scratch memory. */

/* A range of device memory on each rank of a team, which the other ranks have mapped. */
typedef struct tutti_registration tutti_registration_t;

/* Allocates device memory that can be registered, like `ncclMemAlloc`. Unlike that of `cudaMalloc`,
 * it stays valid for the peers if its owner dies. A `device` of -1 is the current one. */
TUTTI_API tutti_status_t tutti_alloc(int32_t device, size_t bytes, void** data);

/* Frees memory from `tutti_alloc`. No GPU work may still use it. NULL is harmless. */
TUTTI_API tutti_status_t tutti_free(void* data);

/* Registers a range of device memory. Collective: each rank gives a range inside one allocation of
 * `cudaMalloc` or `tutti_alloc`. If any rank's cannot be shared, all get `TUTTI_ERROR_UNSUPPORTED`,
 * and calls on the buffers work as before. A team holds up to 256 registrations. */
TUTTI_API tutti_status_t tutti_register(tutti_team_t* team, void* data, size_t bytes,
                                        tutti_registration_t** registration);

/* Ends a registration. Collective. Call it, or destroy the team, before freeing the memory, and
 * launch no graph that uses the registration afterwards. NULL is harmless. */
TUTTI_API tutti_status_t tutti_deregister(tutti_team_t* team, tutti_registration_t* registration);

/* The same on this rank alone, like `ncclCommWindowDeregister`: it waits for no peer, and each rank
 * calls it at a time of its own. The range may be freed once this rank's calls on it have ended.
 * Its GPU has the memory back when all ranks have come here. Unless all ranks' ranges are from
 * `tutti_alloc`, it gives `TUTTI_ERROR_UNSUPPORTED` and changes nothing. */
TUTTI_API tutti_status_t tutti_deregister_local(tutti_team_t* team,
                                                tutti_registration_t* registration);

/* Returns the address at which this rank's own kernels find the range that `rank` registered, or
 * NULL if this GPU has no peer access to it. */
TUTTI_API void* tutti_peer_pointer(const tutti_registration_t* registration, int32_t rank);

/* A team and one of its registrations, as the program's own kernels see them. Pass it to a kernel
 * by value, and make a `tutti::device::Team` of it there; see `tutti/device.cuh`. */
typedef struct tutti_device_team_spec {
  int32_t rank;         /* The caller's rank. */
  int32_t size;         /* The number of ranks. */
  void* const* buffers; /* In device memory: `tutti_peer_pointer` for each rank. */

  int32_t barrier_count; /* How many barriers the team has for such kernels. */
  float timeout;         /* The team's, in seconds. */
  void* const* barriers; /* The rest is for `tutti/device.cuh`: each rank's flags. */
  uint64_t* epochs;      /* For each barrier, the times that this rank has reached it. */
  uint64_t* failed;      /* Set on the GPU once it knows that the team has failed. */
  uint64_t* all_failed;  /* The addresses of all such words, some of them 0; 1 ends the list. */
  uint64_t* abort;       /* Set by the host once the team has failed. */
  uint64_t* stalls;      /* For each rank: how long a kernel has waited for it. */
  uint64_t* stalled_in;  /* What kind of call that kernel is. */
  uint64_t* misuse;      /* For a kernel's report that it cannot use a barrier. */
} tutti_device_team_t;

/* Fills `*team`, which is valid for as long as the registration. Involves no other rank. Gives
 * `TUTTI_ERROR_UNSUPPORTED` unless all pairs of the team's GPUs have peer access. */
TUTTI_API tutti_status_t tutti_device_team(const tutti_registration_t* registration,
                                           tutti_device_team_t* team);

/* ---- Reports ---- */

/* What to report on. Text that is for people may change in any release. */
typedef TUTTI_ENUM(tutti_topic){
    TUTTI_TOPIC_TOPOLOGY,      /* For people: the nodes, GPUs and links. */
    TUTTI_TOPIC_TOPOLOGY_FILE, /* The same as JSON, which `TUTTI_TOPOLOGY_FILE` loads. */
    TUTTI_TOPIC_SETTINGS,      /* For people: each environment variable and its value. */
    TUTTI_TOPIC_SCORE_MAP,     /* For people: what runs each call, and why the others lost. */
    TUTTI_TOPIC_RECORDS,       /* For people: which rank diverged, and where. */
    /* For programs: each "transport/algorithm" that can run the query's call with some type and op,
     * one a line, best first. Empty if none can, as on device memory before the team has used a
     * GPU. */
    TUTTI_TOPIC_CANDIDATES,
    /* The head of a file for `TUTTI_TUNE_FILE`: its version, and the team's topology. Lines of the
     * form "transport = tune string" may follow it. */
    TUTTI_TOPIC_TUNE_FILE,
    TUTTI_TOPIC_CHOICE, /* For people: what would run the query's call, and why not the others. */
    TUTTI_TOPIC_ADVICE, /* For people: what is costing the team speed, and what to do. */
    /* For people: how often each rank of the query's team was the last to arrive, and what that has
     * cost the others. It takes a fifth of a second, in which the peers publish their waits. */
    TUTTI_TOPIC_STRAGGLERS,
    TUTTI_TOPIC_STRAGGLERS_JSON, /* The same as JSON. */
    TUTTI_TOPIC_TRACE,           /* The waits in the query's records, as a trace for Perfetto. */
    /* For people: what this user's jobs on this host do in the next second. */
    TUTTI_TOPIC_JOBS,
    TUTTI_TOPIC_JOBS_JSON,       /* The same as JSON. */
    TUTTI_TOPIC_JOBS_PROMETHEUS, /* The same in Prometheus's text format. */
} tutti_topic_t;

/* A question for `tutti_report`. Start from `tutti_query_of`. */
typedef struct tutti_query {
  size_t struct_size;  /* Set by `tutti_query_of`. */
  tutti_topic_t topic; /* Set by `tutti_query_of`. */
  /* The size of an imagined team, whose processes are dealt over the topology's GPUs; 0 for one
   * rank a GPU. */
  int32_t ranks;
  /* The team to report on, or NULL for an imagined one. A team knows its GPUs only once it has used
   * them, so call `tutti_team_prepare` before asking about device memory. */
  tutti_team_t* team;
  const char* topology_file; /* NULL for `TUTTI_TOPOLOGY_FILE`, or else this machine. */
  int32_t mps;               /* Not 0 if the imagined team runs under MPS. */
  int32_t reserved;          /* Has to be 0. */
  /* For `TUTTI_TOPIC_RECORDS` and `TUTTI_TOPIC_TRACE`: record files, or their folders. NULL ends
   * the list. */
  const char* const* records;

  /* The call that `TUTTI_TOPIC_CANDIDATES` and `TUTTI_TOPIC_CHOICE` ask about. */
  tutti_collective_t collective;
  tutti_memory_t memory; /* That call's memory; not `TUTTI_MEMORY_DETECT`. */
  uint64_t bytes;        /* That call's size, as tune strings count it. */
} tutti_query_t;

/* Returns a query on this topic, with all other fields at their defaults. */
static inline tutti_query_t tutti_query_of(tutti_topic_t topic) {
  tutti_query_t query;
  memset(&query, 0, sizeof query);
  query.struct_size = sizeof query;
  query.topic = topic;
  return query;
}

/* Answers a query with the text that `tutti_info` prints. `*text` is valid until the thread's next
 * report. No other rank has to call it. */
TUTTI_API tutti_status_t tutti_report(const tutti_query_t* query, const char** text);

/* ---- For front ends ----
 *
 * These serve a layer such as the Open MPI component, which has no CUDA code of its own. */

/* Returns the kind of memory at `data`. Pinned memory counts as the host's. Starts neither CUDA nor
 * a context. */
TUTTI_API tutti_memory_t tutti_memory_of(const void* data);

/* One copy for `tutti_copy`. */
typedef struct tutti_piece {
  void* to;         /* The destination. */
  const void* from; /* The source, which does not overlap it. */
  size_t bytes;     /* May be 0. */
} tutti_piece_t;

/* Makes `count` copies in order, between any kinds of memory. Waits for them, and for no other
 * stream. */
TUTTI_API tutti_status_t tutti_copy(const tutti_piece_t* pieces, size_t count);

/* Returns 1 if `TUTTI_STATS` is on, so that a front end can add statistics of its own; else 0. */
TUTTI_API int tutti_statistics_wanted(void);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, performance-no-int-to-ptr, readability-identifier-naming) */

#endif
