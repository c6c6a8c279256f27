// A stand-in for libibverbs, librdmacm and libmlx5, written from their manual
// pages and sources. Its devices, one for each entry in profiles.c, connect queue
// pairs inside the process, and do each request as it is posted. It shows that the
// calls are right by what was read, not that an adapter accepts them.
//
// STANDIN_LOG names a file that gets a line for each object made (+) and freed
// (-), each event that a test counts (=) and each rule broken (!). STANDIN_FAULT names
// a function that fails, or a flaw of the device; see the callers of fault.
// STANDIN_HOLD lets a test hold registrations; see await_firmware.
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "abi.h"
#include "profile.h"

// Values of verbs.h that abi.h need not have.
enum { ACCESS_ZERO_BASED = 32, QP_ACCESS_FLAGS = 8, QP_MAX_RD_ATOMIC = 1 << 13, QP_MAX_DEST_RD_ATOMIC = 1 << 17 };

// LOCKED holds the one lock until the function returns.
int lock(void);
void unlock(int *);
#define LOCKED __attribute__((cleanup(unlock))) int locked = lock()

void note(char kind, const char *text);
bool fault(const char *name);
int reported_ord(const struct profile *p);
bool rule(bool kept, const char *text);
void *make(const char *kind, size_t size);
void discard(const char *kind, void *object);

// FAILS starts a function that STANDIN_FAULT can name.
#define FAILS(result) \
	LOCKED; \
	if (fault(__func__)) { \
		errno = EIO; \
		return result; \
	}

struct context {
	struct ibv_context ibv;
	bool devx;
	int children;
};

void adopt(struct ibv_context *context, int children);

// shared_context returns the connection manager's context on the nth device.
struct ibv_context *shared_context(int n);
const struct profile *device_profile(struct ibv_device *device);
#define PROFILE(context) device_profile((context)->device)

struct key {
	union {
		struct ibv_mr mr;
		struct ibv_mw mw;
		struct mlx5dv_mkey mkey;
	};
	enum { MR = 1, WINDOW, MKEY } kind;
	struct ibv_pd *pd;
	uint32_t value; // index and tag
	bool valid;
	unsigned access;
	uint64_t base, length;
	char *memory; // of the byte at base
	struct key *parent; // the MR that holds memory
	struct qp *bound;

	// The rest is an MKEY's.
	uint32_t create_flags, max_entries;
	char *tuples; // if the layout is interleaved
	uint32_t block; // 0 without a signature
	bool in_memory; // the memory domain has a signature
	uint8_t check_mask;
	struct mlx5dv_sig_t10dif dif;
	struct mlx5dv_mkey_err error;
	bool error_polled;
};

enum { KEYS = 4096 };
extern struct key *keys[KEYS];

struct key *new_key(int kind, struct ibv_pd *pd);
void free_key(struct key *key);
struct key *reach(struct ibv_pd *pd, uint32_t value, uint64_t addr, uint64_t length, unsigned access);
struct ibv_mw *alloc_mw(struct ibv_pd *pd, unsigned type);
int dealloc_mw(struct ibv_mw *mw);
bool move_blocks(struct key *key, uint64_t offset, char *wire, uint64_t length, bool inbound);

struct qp {
	union {
		struct ibv_qp ibv;
		struct ibv_qp_ex ex;
	};
	struct mlx5dv_qp_ex dv;
	struct ibv_pd *pd;
	struct cq *cq;
	struct ibv_qp_cap cap;
	unsigned state, access;
	int ird, ord;
	bool must_listen; // it has accepted on iWARP, and has heard nothing yet
	bool terminated; // by the peer, after a request that had completed here
	struct qp *peer;
	uint64_t posted, freed; // entries of the send queue
	struct posted_receive *receives;
	uint64_t receives_posted, receives_taken;
	struct ibv_send_wr late; // a Read that a Send has overtaken
	struct ibv_sge late_sge;

	// The request between wr_start and wr_complete.
	bool building, has_layout;
	struct key *configured;
	int setters, entries, error;
	uint64_t wr_id;
	unsigned wr_flags;
};

struct ibv_context *ibv_open_device(struct ibv_device *device);
struct qp *new_qp(struct ibv_pd *pd, struct ibv_cq *cq, struct ibv_qp_cap *cap);
struct qp *find_qp(uint32_t number);
bool take_entries(struct qp *qp, int n);
void finish(struct qp *qp, uint64_t id, unsigned flags, unsigned status);
int post_send(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);
void finish_late_read(struct qp *qp);
int post_recv(struct ibv_qp *, struct ibv_recv_wr *, struct ibv_recv_wr **);
void complete(struct qp *qp, struct ibv_wc wc, uint64_t frees);
