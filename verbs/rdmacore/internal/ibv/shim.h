// What Go calls. Each function F of symbols.h is there as call_F.
#ifndef ISERCTL_SHIM_H
#define ISERCTL_SHIM_H

#include <stdlib.h>

#include "abi.h"
#include "symbols.h"

#define DECLARE(result, name, parameters, arguments) result call_##name parameters;
VERBS_SYMBOLS(DECLARE)
CM_SYMBOLS(DECLARE)
MLX5_SYMBOLS(DECLARE)

enum { LIBRARY_VERBS, LIBRARY_CM, LIBRARY_MLX5 };

// shim_load returns NULL, or a message that the caller frees.
char *shim_load(int library, const char *path);

// shim_find_devices has libibverbs look for new devices, always on the same thread, so that
// malloc puts them close together. Before version 52, librdmacm sorts devices by the low
// 32 bits of their addresses' difference. If they lie in different threads' heaps, it can
// forget the others for good when one is replaced. It reports any failure itself, later.
void shim_find_devices(void);

// shim_connect is rdma_connect with this thread's signals blocked. A signal, such as the
// one with which Go preempts, makes the soft iWARP driver drop the TCP connection that it
// has just made, and make another. A listener on that driver takes the end of a connection
// that it has not yet accepted for its own: it refuses all others, and is later freed twice.
int shim_connect(struct rdma_cm_id *id, struct rdma_conn_param *param);

struct ibv_mr *shim_reg_mr(struct ibv_pd *pd, uintptr_t addr, size_t length, uint64_t base, int access);
struct ibv_mw *shim_alloc_mw(struct ibv_pd *pd);
int shim_dealloc_mw(struct ibv_mw *mw);

// A job frees its memory region if it has one, and else makes it.
struct job {
	struct job *next;
	int tag;
	struct ibv_pd *pd;
	uintptr_t addr;
	size_t length;
	uint64_t base;
	int access;
	struct ibv_mr *mr;
	int error; // 0 or an errno
};

void shim_do_job(struct job *job);

// A crew is up to most threads that do jobs. It writes to the eventfd fd when there is
// something new for shim_collect, which returns the list of the jobs that are done.
struct crew *shim_new_crew(int most, int fd);
void shim_assign(struct crew *crew, struct job *job, int share);
struct job *shim_collect(struct crew *crew);
void shim_free_crew(struct crew *crew);

enum { POLL_BATCH = 32 };

struct poller {
	struct ibv_cq *cq;
	bool armed; // an event is asked for, and has not been taken
	struct ibv_wc wc[POLL_BATCH];
};

// shim_poll returns the number of completions in p->wc, or -errno. After 0 with arm, the
// next completion makes the channel readable.
int shim_poll(struct poller *p, bool woken, bool arm);

// A receive is a receive request with the memory that it points to.
struct receive {
	struct ibv_recv_wr wr;
	struct ibv_sge sge;
};

// shim_post_recv posts the first n of list. It returns 0 or an errno.
int shim_post_recv(struct ibv_qp *qp, struct receive *list, int n);

// A request is a send request with the memory that it points to. The opcode
// IBV_WR_DRIVER1 configures mkey, with the key and access of wr's window fields.
struct request {
	struct ibv_send_wr wr;
	struct ibv_sge sge;

	struct mlx5dv_mkey *mkey;
	uint32_t block_size; // 0 without a signature
	struct mlx5dv_sig_t10dif dif;
	uint8_t check_mask;
	struct ibv_sge tuples; // empty if only the wire has them
};

// shim_post_send posts the first n of list. It returns n, or else the index of
// the first that failed, with errno set.
int shim_post_send(struct ibv_qp *qp, struct request *list, int n);

#endif
