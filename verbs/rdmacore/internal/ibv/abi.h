// The part of rdma-core's stable ABI that this package uses, so that building
// needs none of its headers. abi_test.go reads this file and compares every
// constant, offset and size with those headers. So keep to its form:
//
//   - one constant or field on a line;
//   - a field whose name starts with _ is padding;
//   - "// is PATH" gives the real name of a member of a union or an inner struct;
//   - "// and more" ends a struct whose size does not matter here.
//
// Every target is LP64.
#ifndef ISERCTL_ABI_H
#define ISERCTL_ABI_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/socket.h>

enum {
	IBV_TRANSPORT_IWARP = 1,
	IBV_PORT_ACTIVE = 4,
	IBV_DEVICE_MEM_WINDOW_TYPE_2A = 1 << 23,
	IBV_DEVICE_MEM_WINDOW_TYPE_2B = 1 << 24,
	IBV_MW_TYPE_2 = 2,

	IBV_ACCESS_LOCAL_WRITE = 1,
	IBV_ACCESS_REMOTE_WRITE = 2,
	IBV_ACCESS_REMOTE_READ = 4,
	IBV_ACCESS_MW_BIND = 16,
	IBV_ACCESS_ZERO_BASED = 32,

	IBV_QPT_RC = 2,
	IBV_QP_STATE = 1,
	IBV_QPS_INIT = 1,
	IBV_QPS_RTR = 2,
	IBV_QPS_RTS = 3,
	IBV_QPS_ERR = 6,
	IBV_QP_INIT_ATTR_PD = 1,
	IBV_QP_INIT_ATTR_SEND_OPS_FLAGS = 64,
	IBV_QP_EX_WITH_RDMA_WRITE = 1,
	IBV_QP_EX_WITH_SEND = 4,
	IBV_QP_EX_WITH_RDMA_READ = 16,
	IBV_QP_EX_WITH_LOCAL_INV = 128,
	IBV_QP_EX_WITH_SEND_WITH_INV = 512,

	IBV_WR_RDMA_WRITE = 0,
	IBV_WR_SEND = 2,
	IBV_WR_RDMA_READ = 4,
	IBV_WR_LOCAL_INV = 7,
	IBV_WR_BIND_MW = 8,
	IBV_WR_SEND_WITH_INV = 9,
	IBV_WR_DRIVER1 = 11,
	IBV_SEND_FENCE = 1,
	IBV_SEND_SIGNALED = 2,
	IBV_SEND_INLINE = 8,

	IBV_WC_LOC_LEN_ERR = 1,
	IBV_WC_LOC_PROT_ERR = 4,
	IBV_WC_WR_FLUSH_ERR = 5,
	IBV_WC_REM_ACCESS_ERR = 10,
	IBV_WC_RETRY_EXC_ERR = 12,
	IBV_WC_IP_CSUM_OK = 4,
	IBV_WC_WITH_INV = 8,

	IBV_EVENT_CQ_ERR = 0,
	IBV_EVENT_QP_FATAL = 1,
	IBV_EVENT_QP_REQ_ERR = 2,
	IBV_EVENT_QP_ACCESS_ERR = 3,
	IBV_EVENT_DEVICE_FATAL = 8,

	RDMA_PS_TCP = 0x106,
	RDMA_CM_EVENT_ADDR_RESOLVED = 0,
	RDMA_CM_EVENT_ROUTE_RESOLVED = 2,
	RDMA_CM_EVENT_CONNECT_REQUEST = 4,
	RDMA_CM_EVENT_CONNECT_RESPONSE = 5,
	RDMA_CM_EVENT_REJECTED = 8,
	RDMA_CM_EVENT_ESTABLISHED = 9,
	RDMA_CM_EVENT_DISCONNECTED = 10,
	RDMA_CM_EVENT_DEVICE_REMOVAL = 11,
	RDMA_CM_EVENT_ADDR_CHANGE = 14,

	MLX5DV_CONTEXT_FLAGS_DEVX = 1,
	MLX5DV_CONTEXT_MASK_SIGNATURE_OFFLOAD = 1 << 10,
	MLX5DV_SIG_PROT_CAP_T10DIF = 1,
	MLX5DV_SIG_T10DIF_BG_CAP_CRC = 1,
	MLX5DV_BLOCK_SIZE_CAP_512 = 1,
	MLX5DV_BLOCK_SIZE_CAP_4096 = 8,
	MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS = 1,
	MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS = 4,
	MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE = 8,
	MLX5DV_QP_EX_WITH_MKEY_CONFIGURE = 4,
	MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT = 1,
	MLX5DV_MKEY_INIT_ATTR_FLAGS_BLOCK_SIGNATURE = 2,
	MLX5DV_MKEY_INIT_ATTR_FLAGS_UPDATE_TAG = 8,
	MLX5DV_MKEY_INIT_ATTR_FLAGS_REMOTE_INVALIDATE = 16,
	MLX5DV_MKEY_CONF_FLAG_RESET_SIG_ATTR = 1,
	MLX5DV_SIG_TYPE_T10DIF = 0,
	MLX5DV_SIG_T10DIF_CRC = 0,
	MLX5DV_SIG_T10DIF_FLAG_REF_REMAP = 1,
	MLX5DV_SIG_T10DIF_FLAG_APP_ESCAPE = 2,
	MLX5DV_SIG_T10DIF_FLAG_APP_REF_ESCAPE = 4,
	MLX5DV_BLOCK_SIZE_512 = 0,
	MLX5DV_BLOCK_SIZE_4096 = 3,
	MLX5DV_SIG_BLOCK_ATTR_FLAG_COPY_MASK = 1,
	MLX5DV_SIG_MASK_T10DIF_GUARD = 0xc0,
	MLX5DV_SIG_MASK_T10DIF_APPTAG = 0x30,
	MLX5DV_SIG_MASK_T10DIF_REFTAG = 0x0f,
	MLX5DV_MKEY_SIG_BLOCK_BAD_GUARD = 1,
	MLX5DV_MKEY_SIG_BLOCK_BAD_REFTAG = 2,
	MLX5DV_MKEY_SIG_BLOCK_BAD_APPTAG = 3,
};

// libibverbs

struct ibv_pd;
struct ibv_cq;
struct ibv_qp;
struct ibv_wc;
struct ibv_send_wr;
struct ibv_recv_wr;

struct ibv_device {
	char _0[20];
	int transport_type;
	char name[64];
	char _1[64];
	char dev_path[256];
	// and more
};

struct ibv_context {
	struct ibv_device *device;
	void *_0[7];
	struct ibv_mw *(*alloc_mw)(struct ibv_pd *, unsigned); // is ops.alloc_mw
	void *_1;
	int (*dealloc_mw)(struct ibv_mw *); // is ops.dealloc_mw
	void *_2;
	int (*poll_cq)(struct ibv_cq *, int, struct ibv_wc *); // is ops.poll_cq
	int (*req_notify_cq)(struct ibv_cq *, int); // is ops.req_notify_cq
	void *_3[12];
	int (*post_send)(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **); // is ops.post_send
	int (*post_recv)(struct ibv_qp *, struct ibv_recv_wr *, struct ibv_recv_wr **); // is ops.post_recv
	void *_4[5];
	int cmd_fd;
	int async_fd;
	// and more
};

struct ibv_device_attr {
	uint64_t _0[8];
	uint64_t node_guid;
	uint64_t _1[3];
	uint32_t vendor_id;
	uint32_t vendor_part_id;
	int _2[2];
	int max_qp_wr;
	unsigned device_cap_flags;
	int _3[3];
	int max_cqe;
	int _4[2];
	int max_qp_rd_atom;
	int _5[2];
	int max_qp_init_rd_atom;
	int _6[4];
	int max_mw;
	int _7[12];
};

struct ibv_port_attr {
	unsigned state;
	int _0[12];
	// and more in later versions, which ibv_query_port's symbol does not fill in
};

struct ibv_async_event {
	void *_0;
	unsigned event_type;
};

struct ibv_pd {
	struct ibv_context *context;
	// and more
};

struct ibv_mr {
	void *_0[2];
	void *addr;
	size_t length;
	uint32_t _1;
	uint32_t lkey;
	uint32_t rkey;
};

struct ibv_mw {
	struct ibv_context *context;
	void *_0;
	uint32_t rkey;
	// and more
};

struct ibv_comp_channel {
	void *_0;
	int fd;
	// and more
};

struct ibv_cq {
	struct ibv_context *context;
	struct ibv_comp_channel *channel;
	// and more
};

struct ibv_wc {
	uint64_t wr_id;
	unsigned status;
	uint32_t _0[2];
	uint32_t byte_len;
	uint32_t invalidated_rkey;
	uint32_t _1[2];
	unsigned wc_flags;
	uint64_t _2;
};

struct ibv_qp {
	struct ibv_context *context;
	void *_0[5];
	uint32_t _1;
	uint32_t qp_num;
	// and more
};

struct ibv_qp_cap {
	uint32_t max_send_wr;
	uint32_t max_recv_wr;
	uint32_t max_send_sge;
	uint32_t max_recv_sge;
	uint32_t max_inline_data;
};

struct ibv_qp_init_attr {
	void *_0;
	struct ibv_cq *send_cq;
	struct ibv_cq *recv_cq;
	void *_1;
	struct ibv_qp_cap cap;
	unsigned qp_type;
	int _2;
};

struct ibv_qp_init_attr_ex {
	void *_0;
	struct ibv_cq *send_cq;
	struct ibv_cq *recv_cq;
	void *_1;
	struct ibv_qp_cap cap;
	unsigned qp_type;
	int _2;
	uint32_t comp_mask;
	struct ibv_pd *pd;
	uint64_t _3[7];
	uint64_t send_ops_flags;
};

struct ibv_qp_attr {
	unsigned qp_state;
	uint32_t _0[7];
	unsigned qp_access_flags;
	uint32_t _1;
	uint64_t _2[10];
	uint8_t _3[6];
	uint8_t max_rd_atomic;
	uint8_t max_dest_rd_atomic;
	uint64_t _4[2];
};

struct ibv_sge {
	uint64_t addr;
	uint32_t length;
	uint32_t lkey;
};

struct ibv_send_wr {
	uint64_t wr_id;
	struct ibv_send_wr *next;
	struct ibv_sge *sg_list;
	int num_sge;
	unsigned opcode;
	unsigned send_flags;
	uint32_t invalidate_rkey;
	uint64_t remote_addr; // is wr.rdma.remote_addr
	uint32_t rkey; // is wr.rdma.rkey
	uint64_t _0[3];
	struct ibv_mw *mw; // is bind_mw.mw
	uint32_t mw_rkey; // is bind_mw.rkey
	struct ibv_mr *mw_mr; // is bind_mw.bind_info.mr
	uint64_t mw_addr; // is bind_mw.bind_info.addr
	uint64_t mw_length; // is bind_mw.bind_info.length
	unsigned mw_access_flags; // is bind_mw.bind_info.mw_access_flags
};

struct ibv_recv_wr {
	uint64_t wr_id;
	struct ibv_recv_wr *next;
	struct ibv_sge *sg_list;
	int num_sge;
};

struct ibv_qp_ex {
	uint64_t _0[8];
#ifdef __aarch64__
	uint64_t _1[6]; // a mutex
#else
	uint64_t _1[5];
#endif
	uint64_t _2[8];
	uint64_t wr_id;
	unsigned wr_flags;
	void *_3[17];
	void (*wr_start)(struct ibv_qp_ex *);
	int (*wr_complete)(struct ibv_qp_ex *);
	// and more
};

// librdmacm

struct rdma_event_channel {
	int fd;
};

struct rdma_cm_id {
	struct ibv_context *verbs;
	struct rdma_event_channel *channel;
	void *_0[2];
	struct sockaddr_storage src; // is route.addr.src_storage
	struct sockaddr_storage dst; // is route.addr.dst_storage
	uint64_t _1[7];
	int _2;
	uint8_t port_num;
	// and more
};

struct rdma_conn_param {
	const void *private_data;
	uint8_t private_data_len;
	uint8_t responder_resources;
	uint8_t initiator_depth;
	uint8_t _0;
	uint8_t retry_count;
	uint8_t rnr_retry_count;
	uint32_t qp_num;
};

struct rdma_cm_event {
	struct rdma_cm_id *id;
	void *_0;
	unsigned event;
	int status;
	struct rdma_conn_param conn; // is param.conn
	// and more
};

// libmlx5

struct mlx5dv_context_attr {
	uint32_t flags;
	uint64_t _0;
};

struct mlx5dv_context {
	uint64_t _0[2];
	uint64_t comp_mask;
	uint64_t _1[10];
	uint64_t block_size; // is sig_caps.block_size
	uint32_t block_prot; // is sig_caps.block_prot
	uint16_t t10dif_bg; // is sig_caps.t10dif_bg
	uint16_t _2;
	// and more, which the library fills in only if comp_mask asks for it
};

struct mlx5dv_qp_init_attr {
	uint64_t comp_mask;
	uint32_t create_flags;
	uint64_t _0[2];
	uint64_t send_ops_flags;
};

struct mlx5dv_mkey_init_attr {
	struct ibv_pd *pd;
	uint32_t create_flags;
	uint16_t max_entries;
};

struct mlx5dv_mkey {
	uint32_t lkey;
	uint32_t rkey;
};

struct mlx5dv_mkey_conf_attr {
	uint32_t conf_flags;
	uint64_t _0;
};

struct mlx5dv_mr_interleaved {
	uint64_t addr;
	uint32_t bytes_count;
	uint32_t bytes_skip;
	uint32_t lkey;
};

struct mlx5dv_sig_t10dif {
	unsigned bg_type;
	uint16_t bg;
	uint16_t app_tag;
	uint32_t ref_tag;
	uint16_t flags;
};

struct mlx5dv_sig_block_domain {
	unsigned sig_type;
	const struct mlx5dv_sig_t10dif *dif; // is sig.dif
	unsigned block_size;
	uint64_t _0;
};

struct mlx5dv_sig_block_attr {
	const struct mlx5dv_sig_block_domain *mem;
	const struct mlx5dv_sig_block_domain *wire;
	uint32_t flags;
	uint8_t check_mask;
	uint8_t copy_mask;
	uint64_t _0;
};

struct mlx5dv_mkey_err {
	unsigned err_type;
	uint64_t actual_value; // is err.sig.actual_value
	uint64_t expected_value; // is err.sig.expected_value
	uint64_t offset; // is err.sig.offset
};

struct mlx5dv_qp_ex {
	uint64_t _0[4];
	void (*wr_mkey_configure)(struct mlx5dv_qp_ex *, struct mlx5dv_mkey *, uint8_t, struct mlx5dv_mkey_conf_attr *);
	void (*wr_set_mkey_access_flags)(struct mlx5dv_qp_ex *, uint32_t);
	void (*wr_set_mkey_layout_list)(struct mlx5dv_qp_ex *, uint16_t, const struct ibv_sge *);
	void (*wr_set_mkey_layout_interleaved)(struct mlx5dv_qp_ex *, uint32_t, uint16_t, const struct mlx5dv_mr_interleaved *);
	void (*wr_set_mkey_sig_block)(struct mlx5dv_qp_ex *, const struct mlx5dv_sig_block_attr *);
	// and more
};

#endif
