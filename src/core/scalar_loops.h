/*
 * scalar_loops.h
 *	  The inner loops in plain C, to be compiled once for each instruction set.
 *
 * A large layer is far bigger than any cache, so these loops are about keeping
 * many cache misses in flight, and causing no more of them than they must.
 */
#ifndef BLOOMX_SCALAR_LOOPS_H
#define BLOOMX_SCALAR_LOOPS_H

#include "core/filter.h"

/* How many hashes ahead a whole block, and a few of its lines, are prefetched. */
#define BLOOMX_BLOCKS_AHEAD 16
#define BLOOMX_LINES_AHEAD 32

/* Three bits rule out seven absent keys in eight, and touch three lines of eight. */
#define BLOOMX_SCREEN_BITS 3
#define BLOOMX_SCREEN_BATCH 1024

BLOOMX_INLINE void
bloomx_scalar_set(const BloomxLayer *layer, uint8_t *bits, const uint64_t *hashes,
				  size_t count)
{
	uint32_t blocks = layer->blocks;
	int k = layer->k;

	for (size_t i = 0; i < count; i++)
	{
		if (i + BLOOMX_BLOCKS_AHEAD < count)
			bloomx_block_prefetch(
				bits + bloomx_block_offset(hashes[i + BLOOMX_BLOCKS_AHEAD], blocks));
		bloomx_block_set(bits + bloomx_block_offset(hashes[i], blocks), hashes[i], k);
	}
}

BLOOMX_INLINE void
bloomx_screen_prefetch(const uint8_t *block, uint64_t first_word)
{
#pragma GCC unroll 3
	for (int field = 0; field < BLOOMX_SCREEN_BITS; field++)
		__builtin_prefetch(block + bloomx_position(first_word, field) / 8);
}

/* Screens a batch by a few bits each, then tests in full the hashes that passed. */
BLOOMX_INLINE void
bloomx_scalar_test(const BloomxLayer *layer, const uint8_t *bits, const uint64_t *hashes,
				   size_t count, bool *found)
{
	uint32_t blocks = layer->blocks;
	int k = layer->k;

	for (size_t start = 0; start < count; start += BLOOMX_SCREEN_BATCH)
	{
		size_t end =
			count - start < BLOOMX_SCREEN_BATCH ? count : start + BLOOMX_SCREEN_BATCH;
		uint32_t passed[BLOOMX_SCREEN_BATCH];
		size_t passed_count = 0;

		for (size_t i = start; i < end; i++)
		{
			uint64_t ahead =
				hashes[i + BLOOMX_LINES_AHEAD < count ? i + BLOOMX_LINES_AHEAD : i];

			bloomx_screen_prefetch(bits + bloomx_block_offset(ahead, blocks),
								   bloomx_mix(ahead + BLOOMX_MIX_STEP));
			passed[passed_count] = (uint32_t) i;
			passed_count +=
				k < BLOOMX_SCREEN_BITS ||
				bloomx_word_test(bits + bloomx_block_offset(hashes[i], blocks),
								 bloomx_mix(hashes[i] + BLOOMX_MIX_STEP),
								 BLOOMX_SCREEN_BITS);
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
}

#endif
