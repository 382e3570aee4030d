/*
 * core_bench.c
 *	  The core beside libbloom, at one n and p: core_bench N
 *
 * Both get the same 54-byte keys in batches, and hash them in the time measured.
 * Prints work|subject|unit|value for each batch that is timed.
 */
#include <bloom.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

#include "core/hash.h"
#include "core/layer.h"
#include "core/sizing.h"
#include "core/sort.h"

#define KEY_BYTES 54
#define BATCH 1000000
#define TIMED_BATCHES 9
#define HUGE_PAGE ((size_t) 2 * 1024 * 1024)

static char keys[BATCH][KEY_BYTES];
static uint64_t hashes[BATCH], grouped[BATCH];
static bool found[BATCH];
static struct bloom peer;
static BloomxLayer layer;
static uint8_t *bits;

/* Keys below `stored` have been added.  For a probe, half of a batch are such keys. */
static void
make_keys(uint64_t first, size_t count, uint64_t stored)
{
	for (size_t i = 0; i < count; i++)
	{
		uint64_t chance = bloomx_mix(~(first + i));
		uint64_t number =
			bloomx_mix(stored > 0 && chance >> 63 ? chance % stored : first + i);

		memcpy(keys[i], "https://www.example.com/articles/0000000000000000.html",
			   KEY_BYTES);
		for (int digit = 0; digit < 16; digit++)
			keys[i][33 + digit] = "0123456789abcdef"[number >> 4 * digit & 15];
	}
}

static void
hash_keys(size_t count)
{
	for (size_t i = 0; i < count; i++)
		hashes[i] = bloomx_hash_bytes(keys[i], KEY_BYTES);
}

static void
add_ours(size_t count)
{
	BloomxPartitions partitions;

	hash_keys(count);
	bloomx_partition(hashes, count, grouped, &partitions);
	bloomx_layer_set(&layer, bits, grouped, count);
}

static void
probe_ours(size_t count)
{
	hash_keys(count);
	memset(found, false, count);
	bloomx_layer_test(&layer, bits, hashes, count, found);
}

static void
count_ours(size_t count)
{
	(void) count;
	bloomx_layer_measure(&layer, bits, NULL, 0);
}

static void
add_peer(size_t count)
{
	for (size_t i = 0; i < count; i++)
		bloom_add(&peer, keys[i], KEY_BYTES);
}

static void
probe_peer(size_t count)
{
	for (size_t i = 0; i < count; i++)
		found[i] = bloom_check(&peer, keys[i], KEY_BYTES);
}

static void
report(const char *work, const char *subject, void (*run)(size_t count), size_t count)
{
	struct timespec start, end;

	clock_gettime(CLOCK_MONOTONIC, &start);
	run(count);
	clock_gettime(CLOCK_MONOTONIC, &end);
	printf("%s|%s|ns|%f\n", work, subject,
		   ((double) (end.tv_sec - start.tv_sec) * 1e9 +
			(double) (end.tv_nsec - start.tv_nsec)) /
			   (double) count);
}

/* The kernels take turns, fastest first, so that none finds the cache warmed by another. */
static void
report_next_kernel(const char *work, void (*run)(size_t count), size_t count)
{
	static int turn;

	do
	{
		if (turn == 0)
			while (bloomx_all_kernels[turn])
				turn++;
		bloomx_kernels = bloomx_all_kernels[--turn];
	} while (!bloomx_kernels->is_supported());
	report(work, bloomx_kernels->name, run, count);
}

int
main(int argc, char **argv)
{
	uint64_t n = argc == 2 ? strtoull(argv[1], NULL, 10) : 0;

	/* libbloom counts its bits, 19.2 a key, in an int. */
	if (n > INT_MAX / 20)
		return 0;
	if (bloom_init(&peer, (int) n, BLOOMX_DEFAULT_P) != 0)
		return 1;
	layer = bloomx_first_layer((BloomxShape){n, BLOOMX_DEFAULT_P});

	/* As the server allocates it. */
	size_t size = (bloomx_layer_bytes(&layer) / HUGE_PAGE + 1) * HUGE_PAGE;

	bits = aligned_alloc(HUGE_PAGE, size);
	madvise(bits, size, MADV_HUGEPAGE);
	memset(bits, 0, size);

	for (uint64_t first = 0; first < n; first += BATCH)
	{
		size_t count = n - first < BATCH ? n - first : BATCH;

		make_keys(first, count, 0);
		if (n - first > (uint64_t) TIMED_BATCHES * BATCH)
		{
			add_peer(count);
			add_ours(count);
			continue;
		}
		report("Core: add a key", "*libbloom", add_peer, count);
		report_next_kernel("Core: add a key", add_ours, count);
	}
	for (uint64_t batch = 0; batch < TIMED_BATCHES; batch++)
	{
		make_keys(n + batch * BATCH, BATCH, n);
		report("Core: probe a key", "*libbloom", probe_peer, BATCH);
		report("Core: probe a key", "bloomx", probe_ours, BATCH);
		report_next_kernel("Core: count a block's bits", count_ours, layer.blocks);
	}
	return 0;
}
