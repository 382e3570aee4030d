/*
 * layer.c
 *	  Setting, testing and measuring the bits of one layer.
 */
#include "core/host.h"
#include "core/layer.h"
#include "core/sizing.h"

/* Hashes and blocks handled between two chances to cancel. */
#define POLL_STEP ((size_t) 65536)
#define POLL_STEP_BLOCKS 4096

/* How many hashes are screened before those that passed are tested. */
#define SCREEN_BATCH 1024

/* Sets the bits of the hashes.  It is fastest when neighbours share their leading bits. */
void
bloomx_layer_set(const BloomxLayer *layer, uint8_t *bits, const uint64_t *hashes,
				 size_t count)
{
	for (size_t done = 0; done < count; done += POLL_STEP)
	{
		bloomx_host_poll();
		bloomx_kernels->set(layer, bits, hashes + done,
							count - done < POLL_STEP ? count - done : POLL_STEP);
	}
}

/*
 * Tests a few bits of each hash, then all bits of those that passed.  A large
 * layer is far bigger than any cache, so the aim is to keep many cache misses in
 * flight, and to cause no more than needed.  `readable` may exceed `count`.
 */
static void
test_batch(const BloomxLayer *layer, const uint8_t *bits, const uint64_t *hashes,
		   size_t count, size_t readable, bool *found)
{
	uint32_t blocks = layer->blocks;
	int k = layer->k;
	uint16_t passed[SCREEN_BATCH] = {0};
	size_t passed_count = 0;

	for (size_t i = 0; i < count; i++)
	{
		uint64_t ahead =
			hashes[i + BLOOMX_SCREENS_AHEAD < readable ? i + BLOOMX_SCREENS_AHEAD : i];

		bloomx_screen_prefetch(bits + bloomx_block_offset(ahead, blocks), ahead);
		passed[passed_count] = (uint16_t) i;
		passed_count += bloomx_screen_test(bits + bloomx_block_offset(hashes[i], blocks),
										   hashes[i], k);
	}
	for (size_t i = 0; i < passed_count; i++)
	{
		uint64_t hash = hashes[passed[i]];

		if (i + BLOOMX_BLOCKS_AHEAD < passed_count)
			bloomx_block_prefetch(
				bits +
				bloomx_block_offset(hashes[passed[i + BLOOMX_BLOCKS_AHEAD]], blocks));
		found[passed[i]] |=
			bloomx_block_test(bits + bloomx_block_offset(hash, blocks), hash, k);
	}
}

/* Sets found[i] for each hash that the layer reports, and leaves the rest. */
void
bloomx_layer_test(const BloomxLayer *layer, const uint8_t *bits, const uint64_t *hashes,
				  size_t count, bool *found)
{
	for (size_t done = 0; done < count; done += SCREEN_BATCH)
	{
		size_t left = count - done;

		bloomx_host_poll();
		test_batch(layer, bits, hashes + done, left < SCREEN_BATCH ? left : SCREEN_BATCH,
				   left, found + done);
	}
}

/* How many random positions it takes, on average, to set so many bits of a block. */
static double
draws_to_set(int set_bits)
{
	static double draws[BLOOMX_BLOCK_BITS + 1];

	if (draws[1] == 0)
		for (int set = 0; set < BLOOMX_BLOCK_BITS; set++)
			draws[set + 1] =
				draws[set] + (double) BLOOMX_BLOCK_BITS / (BLOOMX_BLOCK_BITS - set);
	return draws[set_bits];
}

/*
 * Measures the layer as it would be with some sorted hashes added, without
 * changing it.  NULL bits stand for an empty layer.
 *
 * A probe picks a block and k independent positions, so the rate is exactly
 * the mean of (set bits / 4096)^k over the blocks.
 */
BloomxFill
bloomx_layer_measure(const BloomxLayer *layer, const uint8_t *bits,
					 const uint64_t *sorted, size_t count)
{
	static const uint8_t empty[BLOOMX_BLOCK_BYTES];
	BloomxLayer one_block = {.blocks = 1, .k = layer->k};
	uint8_t trial[BLOOMX_BLOCK_BYTES];
	double rates = 0, draws = 0;
	size_t next = 0;

	for (uint32_t i = 0; i < layer->blocks; i++)
	{
		const uint8_t *block = bits ? bits + i * BLOOMX_BLOCK_BYTES : empty;
		size_t first = next;

		if (bits && i + BLOOMX_BLOCKS_AHEAD < layer->blocks)
			bloomx_block_prefetch(block + BLOOMX_BLOCKS_AHEAD * BLOOMX_BLOCK_BYTES);
		if (i % POLL_STEP_BLOCKS == 0)
			bloomx_host_poll();
		while (next < count && bloomx_scale(sorted[next], layer->blocks) == i)
			next++;
		if (next > first)
		{
			block = memcpy(trial, block, sizeof(trial));
			bloomx_layer_set(&one_block, trial, sorted + first, next - first);
		}

		int set_bits = bloomx_kernels->count(block);

		rates += bloomx_power((double) set_bits / BLOOMX_BLOCK_BITS, layer->k);
		draws += draws_to_set(set_bits);
	}
	return (BloomxFill){.rate = rates / layer->blocks, .keys = draws / layer->k};
}
