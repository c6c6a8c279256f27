// Usage: blkio SOCKET
// Uses a vhost-user-blk disk through libblkio, on two queues. It leaves 1 MiB of the byte 7,
// but for the second, third and fourth 64 KiB, which it zeroes and discards.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <blkio.h>

#define MUST(ok) do { if (!(ok)) { fprintf(stderr, "%s is false\n", #ok); exit(1); } } while (0)

enum { SIZE = 1 << 20, PART = 64 << 10 };

static int finish(struct blkioq *queue) {
	struct blkio_completion done;
	MUST(blkioq_do_io(queue, &done, 1, 1, NULL) == 1);
	return done.ret;
}

int main(int argc, char **argv) {
	struct blkio *disk;
	struct blkio_mem_region out, in;
	uint64_t capacity;
	int alignment;
	MUST(argc == 2 && !blkio_create("virtio-blk-vhost-user", &disk) && !blkio_set_str(disk, "path", argv[1]));
	MUST(!blkio_connect(disk) && !blkio_set_int(disk, "num-queues", 2) && !blkio_start(disk));
	MUST(!blkio_get_uint64(disk, "capacity", &capacity) && !blkio_get_int(disk, "request-alignment", &alignment));
	printf("%llu %d\n", (unsigned long long)capacity, alignment);
	struct blkioq *first = blkio_get_queue(disk, 0), *second = blkio_get_queue(disk, 1);

	MUST(!blkio_alloc_mem_region(disk, &out, SIZE) && !blkio_map_mem_region(disk, &out));
	memset(out.addr, 7, SIZE);
	blkioq_write(first, 0, out.addr, SIZE, NULL, BLKIO_REQ_FUA);
	MUST(!finish(first));
	blkio_unmap_mem_region(disk, &out);
	blkioq_write_zeroes(first, PART, PART, NULL, 0);
	MUST(!finish(first));
	blkioq_write_zeroes(second, 2 * PART, PART, NULL, BLKIO_REQ_NO_UNMAP);
	MUST(!finish(second));
	blkioq_discard(first, 3 * PART, PART, NULL, 0);
	MUST(!finish(first));

	MUST(!blkio_alloc_mem_region(disk, &in, SIZE) && !blkio_map_mem_region(disk, &in));
	blkioq_read(second, capacity, in.addr, PART, NULL, 0);
	MUST(finish(second) < 0);
	blkioq_read(second, 0, in.addr, SIZE, NULL, 0);
	memset((char *)out.addr + PART, 0, 3 * PART);
	MUST(!finish(second) && !memcmp(in.addr, out.addr, SIZE));
	blkio_destroy(&disk);
	return 0;
}
