// The stand-in's memory regions and windows.
#include <stdio.h>

#include "standin.h"

struct key *keys[KEYS];
static const char *const key_names[] = {[MR] = "mr", [WINDOW] = "window", [MKEY] = "mkey"};

struct key *new_key(int kind, struct ibv_pd *pd)
{
	static uint32_t index;
	do
		index = index % (KEYS - 1) + 1;
	while (keys[index]);
	struct key *key = keys[index] = make(key_names[kind], sizeof *key);
	key->kind = kind, key->pd = pd, key->value = index << 8;
	adopt(pd->context, 1);
	return key;
}

void free_key(struct key *key)
{
	for (int i = 0; i < KEYS; i++)
		rule(!keys[i] || !keys[i]->valid || keys[i]->parent != key, "an MR outlives the keys that point into it");
	keys[key->value >> 8] = NULL;
	adopt(key->pd->context, -1);
	discard(key_names[key->kind], key);
}

struct key *reach(struct ibv_pd *pd, uint32_t value, uint64_t addr, uint64_t length, unsigned access)
{
	struct key *key = value >> 8 < KEYS ? keys[value >> 8] : NULL;
	if (!key || !(key->valid || fault("serves dead keys")) || key->value != value || key->pd != pd || (key->access & access) != access)
		return NULL;
	uint64_t offset = addr - key->base, room = key->length;
	if (key->kind == WINDOW && (PROFILE(pd->context)->loose_windows || fault("loose windows")))
		offset += key->memory - key->parent->memory, room = key->parent->length;
	return offset <= room && length <= room - offset ? key : NULL;
}

// await_firmware takes the time of a firmware command, without the lock. If STANDIN_HOLD is
// "FUNCTION SOCKET", that function sends a byte there, and waits for one or for the end.
static void await_firmware(struct ibv_context *context, const char *function)
{
	const char *hold = getenv("STANDIN_HOLD");
	char held[32], byte = 0;
	int socket;
	if (hold && sscanf(hold, "%31s %d", held, &socket) == 2 && !strcmp(held, function) && send(socket, &byte, 1, MSG_NOSIGNAL) == 1)
		while (recv(socket, &byte, 1, 0) < 0 && errno == EINTR)
			;
	const char *microseconds = getenv("STANDIN_FIRMWARE_US");
	if (PROFILE(context)->sleeps)
		usleep(microseconds ? atoi(microseconds) : 20);
}

// All three ways to register count as ibv_reg_mr.
struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned access)
{
	await_firmware(pd->context, "ibv_reg_mr");
	LOCKED;
	const struct profile *p = PROFILE(pd->context);
	uint64_t moved = iova ^ (uintptr_t)addr;
	if (fault("ibv_reg_mr"))
		return errno = EIO, NULL;
	// core/uverbs_cmd.c, ib_uverbs_reg_mr; ib_check_mr_access in include/rdma/ib_verbs.h; core/umem.c.
	if (moved % getpagesize() || (access & IBV_ACCESS_REMOTE_WRITE && !(access & IBV_ACCESS_LOCAL_WRITE)) || !length)
		return errno = EINVAL, NULL;
	rule(!(access & ACCESS_ZERO_BASED), "an MR gets its base from its iova, since most drivers ignore IBV_ACCESS_ZERO_BASED");
	rule(p->iova != IOVA_NEEDS_LOW_BITS || moved % (1ull << 31) == 0,
	     "on mlx4 an iova has the low 31 bits of the address, or it reaches other memory where pages are contiguous");
	struct key *key = new_key(MR, pd);
	key->valid = true, key->access = access, key->memory = addr, key->length = length;
	key->base = p->iova == IOVA_IGNORED || fault("ignores iova") ? (uintptr_t)addr : iova;
	if (moved && fault("misplaces iova"))
		key->memory -= iova % getpagesize();
	key->mr = (struct ibv_mr){.addr = addr, .length = length, .lkey = key->value, .rkey = key->value};
	return &key->mr;
}

struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, iova, access);
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, access);
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
	await_firmware(((struct key *)mr)->pd->context, __func__);
	LOCKED;
	free_key((struct key *)mr);
	return 0;
}

struct ibv_mw *alloc_mw(struct ibv_pd *pd, unsigned type)
{
	LOCKED;
	if (fault("ibv_alloc_mw"))
		return errno = EIO, NULL;
	if (PROFILE(pd->context)->windows == ONLY_TYPE_1)
		return errno = ENOTSUP, NULL;
	struct key *key = new_key(WINDOW, pd);
	key->mw = (struct ibv_mw){.context = pd->context, .rkey = key->value};
	return &key->mw;
}

int dealloc_mw(struct ibv_mw *mw)
{
	LOCKED;
	free_key((struct key *)mw);
	return 0;
}
