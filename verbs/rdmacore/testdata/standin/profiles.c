// The stand-in's devices. The nth has the addresses 127.n.0.0/16, and the first has all
// others too. standin_test.go finds their order by their lines ".name = ".
//
// Files under hw/, sw/ and core/ are in drivers/infiniband of Linux 6.12. Those under
// providers/ are in rdma-core 44 and 64. A number after a name is the first release of
// rdma-core, from 44 on, that behaves so. All of it was read, and none of it was measured
// on an adapter. A value marked "firmware" is not in the sources, and is our assumption.
#include "standin.h"

#define OP(name) (1u << IBV_WR_##name)
#define NO_WINDOW_OPS (OP(BIND_MW) | OP(LOCAL_INV))

#define IDEAL \
	.window_flags = IBV_DEVICE_MEM_WINDOW_TYPE_2B, .windows = WINDOWS, .max_mw = KEYS, \
	.max_qp_wr = 32768, .max_cqe = 1 << 22, .max_sge = 32, .max_inline = 1024

#define BNXT_RE \
	.vendor = 0x14e4, \
	/* hw/bnxt_re/ib_verbs.c always sets the flag, but providers/bnxt_re/main.c has no alloc_mw. */ \
	.window_flags = IBV_DEVICE_MEM_WINDOW_TYPE_2B, .windows = NO_WINDOW_CALLS, \
	.max_mw = 1 << 18, .max_qp_wr = 65406, /* firmware */ \
	.max_ird = 126, .max_ord = 126, .max_cqe = 0xfffff, .max_sge = 6, /* hw/bnxt_re/qplib_sp.h, qplib_sp.c */ \
	.max_inline = 96, /* providers/bnxt_re/bnxt_re-abi.h */ \
	.hides_invalidation = true, /* providers/bnxt_re/verbs.c, bnxt_re_poll_success_rcqe */ \
	.sleeps = true /* hw/bnxt_re/qplib_sp.c, bnxt_qplib_reg_mr */

#define IRDMA \
	.vendor = 0x8086, \
	/* hw/irdma/verbs.c counts windows in irdma_query_device, and sets no flag of type 2. */ \
	.max_mw = 1 << 22, .max_cqe = 1048574, /* hw/irdma/user.h */ \
	.zero_based = ZERO_BASED_LOSES_OFFSET, /* providers/irdma/uverbs.c gives the device no address for such a bind */ \
	.sleeps = true /* hw/irdma/verbs.c, irdma_hwreg_mr */

#define E810 \
	IRDMA, .max_ird = 127, .max_ord = 255, /* hw/irdma/icrdma_hw.h */ \
	.max_qp_wr = (32768 - 258) / 8, /* hw/irdma/defs.h */ \
	.max_sge = 13, .max_inline = 101 /* hw/irdma/user.h */

// All from hw/irdma/cm.c, but the sink's right, which core/rw.c gives on every iWARP device.
#define IRDMA_IWARP \
	.iwarp = true, .sink_needs_remote_write = true, \
	.request = REQUEST_HAS_OWN_IRD, .reply = REPLY_HAS_NONE, /* irdma_send_cm_event */ \
	.ready_message = true, .insists_on_ird = true, /* irdma_negotiate_mpa_v2_ird_ord */ \
	.no_listener = ECONNRESET, .rejected = ECONNREFUSED /* irdma_event_connect_error, irdma_cm_event_handler */

#define HNS \
	.vendor = 0x19e5, /* hw/hns/hns_roce_main.c reports neither a flag nor a number of windows. */ \
	.max_qp_wr = 32768, .max_cqe = 1 << 22, .max_ird = 128, .max_ord = 128, .max_sge = 64, .max_inline = 1024, /* firmware */ \
	.zero_based = ZERO_BASED_IGNORED, /* providers/hns/hns_roce_u_hw_v2.c, set_bind_mw_seg */ \
	.refusal = EINVAL, /* the same file, check_rc_opcode */ \
	.copies_receives = 1024, /* the same file, handle_recv_inl_data; the length is the firmware's */ \
	.sleeps = true /* hw/hns/hns_roce_mr.c, hns_roce_mr_enable */

#define ERDMA \
	.vendor = 0x1ded, .iwarp = true, .sink_needs_remote_write = true, /* core/rw.c */ \
	.max_qp_wr = 8192, .max_ird = 128, .max_ord = 128, .max_sge = 1, .max_inline = 96, /* hw/erdma/erdma_verbs.h, for receives */ \
	.max_mw = 1 << 16, .max_cqe = 1 << 20, /* firmware. hw/erdma/erdma_verbs.c sets no flag for windows */ \
	.refusal = -EINVAL, .hides_invalidation = true, /* providers/erdma/erdma_verbs.c */ \
	.request = REQUEST_HAS_OWN_LIMITS, .reply = REPLY_HAS_NONE, /* hw/erdma/erdma_cm.c, erdma_cm_upcall */ \
	.no_listener = ECONNREFUSED, .rejected = ECONNRESET, /* the same file */ \
	.sleeps = true /* hw/erdma/erdma_verbs.c, regmr_cmd */

const struct profile profiles[] = {
	{
		// No real device: it has all that the manual pages describe, and a vendor without quirks.
		.name = "standin0", .vendor = 0x1077,
		IDEAL, .max_ird = 128, .max_ord = 16, .signatures = true,
	},
	{
		// No known device. librdmacm/cma.c keeps each limit in 8 bits, so these become 0.
		.name = "reads-256",
		IDEAL, .max_ird = 256, .max_ord = 256,
	},
	{
		// ConnectX-4 and later.
		.name = "mlx5",
		.vendor = 0x2c9, .part = 0x1017, .signatures = true,
		.window_flags = IBV_DEVICE_MEM_WINDOW_TYPE_2B, // hw/mlx5/main.c
		.windows = WINDOWS, .zero_based = ZERO_BASED_WORKS, // providers/mlx5/qp.c, set_umr_mkey_seg
		.max_mw = 1 << 24, .max_cqe = (1 << 22) - 1, .max_ird = 16, .max_ord = 16, .max_sge = 30, // firmware
		// providers/mlx5/verbs.c, mlx5_calc_sq_size; the firmware's 32768 blocks of 64 bytes, 1024 to an entry.
		.send_queue_bytes = 32768 * 64, .max_inline = 828,
		.max_qp_wr = 8192, // hw/mlx5/main.c, mlx5_ib_calc_max_qp_wr
		.copies_receives = 32, // providers/mlx5/qp.c, copy_to_scat
	},
	{
		// ConnectX-3.
		.name = "mlx4",
		.vendor = 0x2c9, .part = 0x1003,
		.window_flags = IBV_DEVICE_MEM_WINDOW_TYPE_2B, .max_mw = 0, // hw/mlx4/main.c never sets the number
		.windows = WINDOWS, .zero_based = ZERO_BASED_WORKS, // providers/mlx4/qp.c, set_bind_seg
		.max_qp_wr = 16351, .max_cqe = (1 << 22) - 1, .max_ird = 16, .max_ord = 128, .max_sge = 32, // firmware
		.max_inline = 1024, // providers/mlx4/verbs.c, create_qp_ex
		// hw/mlx4/mr.c, mlx4_ib_reg_user_mr, picks the page size by the address and not by the iova.
		.iova = IOVA_NEEDS_LOW_BITS, .sleeps = true,
	},
	{
		.name = "bnxt_re-44",
		BNXT_RE,
		// providers/bnxt_re/verbs.c: bnxt_re_post_send, bnxt_re_check_qp_limits.
		.lacks = NO_WINDOW_OPS | OP(SEND_WITH_INV), .refusal = EINVAL, .trims_queues = true,
	},
	{
		.name = "bnxt_re-47",
		BNXT_RE,
		.lacks = NO_WINDOW_OPS, .refusal = -EINVAL, // providers/bnxt_re/verbs.c, bnxt_re_post_send
	},
	{
		.name = "e810-roce-44",
		E810, .windows = ONLY_TYPE_1, // providers/irdma/uverbs.c, irdma_ualloc_mw
	},
	{
		// providers/irdma/uverbs.c now passes type 2 on. Its commit means that for the
		// generation after E810, so whether an E810 obeys is not known. This one does.
		.name = "e810-roce-64",
		E810, .windows = WINDOWS,
	},
	{
		.name = "e810-iwarp-44",
		E810, IRDMA_IWARP, .windows = ONLY_TYPE_1,
	},
	{
		.name = "e810-iwarp-64",
		E810, IRDMA_IWARP, .windows = WINDOWS,
	},
	{
		.name = "x722-44",
		IRDMA, IRDMA_IWARP, .windows = ONLY_TYPE_1,
		.max_ird = 63, .max_ord = 127, .max_qp_wr = (2048 - 258) / 2, .max_sge = 3, .max_inline = 48, // hw/irdma/i40iw_hw.h
	},
	{
		// Chelsio T5 and T6.
		.name = "cxgb4",
		.vendor = 0x1425, .iwarp = true, .sink_needs_remote_write = true, // core/rw.c
		.windows = NO_WINDOW_CALLS, // providers/cxgb4/dev.c; hw/cxgb4/provider.c has no flag of type 2
		.max_qp_wr = 8192 - 2 - 1, .max_cqe = 65520 - 2, // hw/cxgb4/device.c
		.max_sge = 4, .max_inline = 280, // hw/cxgb4/t4.h, for receives and for Sends
		// providers/cxgb4/qp.c, c4iw_post_send.
		.lacks = NO_WINDOW_OPS, .refusal = -EINVAL, .refuses_after_error = true, .fences_only_sends = true,
		// hw/cxgb4/cm.c: its parameters, connect_reply_upcall, c4iw_accept_cr, status2errno, process_mpa_reply.
		.max_ird = 32, .max_ord = 32, .ready_message = true, .reply = REPLY_AS_INFINIBAND, .lowers_ord = true,
		.no_listener = ECONNRESET, .rejected = ECONNREFUSED,
		.sleeps = true, // hw/cxgb4/mem.c, write_tpt_entry
	},
	{
		// Marvell FastLinQ, as RoCE.
		.name = "qedr",
		.vendor = 0x1077,
		.windows = NO_WINDOW_CALLS, // providers/qedr/qelr_main.c; hw/qedr/verbs.c has a number but no flag
		.max_mw = 1 << 17, .max_qp_wr = 32768, .max_cqe = 1 << 22, .max_ird = 32, .max_ord = 128, .max_sge = 4, // firmware
		.max_inline = 256, // providers/qedr/roce_common.h
		.lacks = NO_WINDOW_OPS, .refusal = -EINVAL, // providers/qedr/qelr_verbs.c, __qelr_post_send
		.sleeps = true, // hw/qedr/verbs.c, qedr_reg_user_mr
	},
	{
		// The library binds and invalidates, but by its commit "Disable local invalidate
		// operation" the hardware cannot invalidate. How that shows is not said: we take the worst.
		.name = "hns-44",
		HNS, .windows = WINDOWS, .local_invalidation_is_void = true,
	},
	{
		.name = "hns-46",
		HNS, .windows = WINDOWS, .lacks = OP(LOCAL_INV), // providers/hns/hns_roce_u_hw_v2.c
	},
	{
		.name = "hns-59",
		HNS, .windows = NO_WINDOW_CALLS, .lacks = NO_WINDOW_OPS, // providers/hns/hns_roce_u.c
	},
	{
		.name = "erdma-44",
		ERDMA, .lacks = NO_WINDOW_OPS | OP(SEND_WITH_INV), // providers/erdma/erdma_verbs.c, erdma_push_one_sqe
	},
	{
		.name = "erdma-60",
		ERDMA, .lacks = NO_WINDOW_OPS,
	},
	{
		// The guest's tests have the real one.
		.name = "rxe",
		.vendor = 0xffffff, .window_flags = IBV_DEVICE_MEM_WINDOW_TYPE_2B, .windows = WINDOWS, .max_mw = 1 << 19,
		.max_qp_wr = 1 << 20, .max_cqe = 32767, .max_ird = 128, .max_ord = 128, .max_sge = 32, .max_inline = 512, // sw/rxe/rxe_param.h
		.loose_windows = true, // sw/rxe/rxe_resp.c, check_rkey
	},
	{
		// The guest's tests have the real one.
		.name = "siw",
		.vendor = 0x626d74, .iwarp = true,
		.max_qp_wr = 32768, .max_cqe = 3276800, .max_ird = 128, .max_ord = 128, .max_sge = 6, .max_inline = 80, // sw/siw/siw.h
		.lacks = NO_WINDOW_OPS, .refusal = -EINVAL, // providers/siw/siw.c
		.iova = IOVA_IGNORED, // sw/siw/siw_verbs.c, siw_reg_user_mr
		.peer_invalidates_mrs = true, .hides_invalidation = true, // sw/siw/siw_mem.c, siw_qp.c
		.reply = REPLY_SWAPPED, .lowers_ord = true, .no_listener = ECONNREFUSED, .rejected = ECONNRESET, // sw/siw/siw_cm.c
	},
};

const int num_profiles = sizeof profiles / sizeof *profiles;
