/*
 * block.h
 *	  From a key's hash to its bits.  Everything here is part of the format.
 *
 * A hash picks one 4,096-bit block of a layer, and all of its k bits lie in
 * that block, so a probe reads one small slice of a stored filter.  Every five
 * positions come from a newly mixed word.  Double hashing would be cheaper,
 * but inside one block it has too few patterns to reach small rates.
 */
#ifndef BLOOMX_BLOCK_H
#define BLOOMX_BLOCK_H

#include <stdbool.h>

#include "core/bytes.h"

#define BLOOMX_POSITION_BITS 12
#define BLOOMX_POSITIONS_PER_WORD 5
#define BLOOMX_BLOCK_BITS (1 << BLOOMX_POSITION_BITS)
#define BLOOMX_BLOCK_BYTES ((size_t) BLOOMX_BLOCK_BITS / 8)

#define BLOOMX_MIX_STEP UINT64_C(0x9e3779b97f4a7c15)
#define BLOOMX_MIX_FIRST UINT64_C(0xbf58476d1ce4e5b9)
#define BLOOMX_MIX_SECOND UINT64_C(0x94d049bb133111eb)

#define BLOOMX_INLINE static inline __attribute__((always_inline))

/* The finalizer of splitmix64. */
BLOOMX_INLINE uint64_t
bloomx_mix(uint64_t word)
{
	word = (word ^ (word >> 30)) * BLOOMX_MIX_FIRST;
	word = (word ^ (word >> 27)) * BLOOMX_MIX_SECOND;
	return word ^ (word >> 31);
}

/*
 * The high half of hash * range: a number below range that never falls as the
 * hash rises, so sorted hashes visit a layer from front to back.
 */
BLOOMX_INLINE uint32_t
bloomx_scale(uint64_t hash, uint32_t range)
{
#ifdef __SIZEOF_INT128__
	return (uint32_t) (((unsigned __int128) hash * range) >> 64);
#else
	return (uint32_t) (((hash >> 32) * range + (((hash & UINT32_MAX) * range) >> 32)) >>
					   32);
#endif
}

/* Where a hash's block starts, in bytes from the start of its layer. */
BLOOMX_INLINE size_t
bloomx_block_offset(uint64_t hash, uint32_t blocks)
{
	return bloomx_scale(hash, blocks) * BLOOMX_BLOCK_BYTES;
}

BLOOMX_INLINE unsigned
bloomx_position(uint64_t word, int field)
{
	return (word >> (field * BLOOMX_POSITION_BITS)) % BLOOMX_BLOCK_BITS;
}

BLOOMX_INLINE void
bloomx_word_set(uint8_t *block, uint64_t word, int fields)
{
#pragma GCC unroll 5
	for (int field = 0; field < fields; field++)
	{
		unsigned position = bloomx_position(word, field);
		uint8_t *cell = block + (size_t) position / 64 * 8;

		bloomx_store64(cell, bloomx_load64(cell) | UINT64_C(1) << (position % 64));
	}
}

/* Has no branch on the bits, so that their cache misses overlap. */
BLOOMX_INLINE bool
bloomx_word_test(const uint8_t *block, uint64_t word, int fields)
{
	uint64_t all_set = 1;

#pragma GCC unroll 5
	for (int field = 0; field < fields; field++)
	{
		unsigned position = bloomx_position(word, field);

		all_set &= bloomx_load64(block + (size_t) position / 64 * 8) >> (position % 64);
	}
	return all_set;
}

BLOOMX_INLINE void
bloomx_block_set(uint8_t *block, uint64_t hash, int k)
{
	for (; k > BLOOMX_POSITIONS_PER_WORD; k -= BLOOMX_POSITIONS_PER_WORD)
		bloomx_word_set(block, bloomx_mix(hash += BLOOMX_MIX_STEP),
						BLOOMX_POSITIONS_PER_WORD);
	bloomx_word_set(block, bloomx_mix(hash + BLOOMX_MIX_STEP), k);
}

BLOOMX_INLINE bool
bloomx_block_test(const uint8_t *block, uint64_t hash, int k)
{
	for (; k > BLOOMX_POSITIONS_PER_WORD; k -= BLOOMX_POSITIONS_PER_WORD)
		if (!bloomx_word_test(block, bloomx_mix(hash += BLOOMX_MIX_STEP),
							  BLOOMX_POSITIONS_PER_WORD))
			return false;
	return bloomx_word_test(block, bloomx_mix(hash + BLOOMX_MIX_STEP), k);
}

/*
 * A screen tests only a hash's first few bits.  Three rule out seven absent keys in
 * eight, and touch three of the block's eight cache lines.
 */
#define BLOOMX_SCREEN_BITS 3

/* How many hashes ahead the bits of a screen, or a whole block, are prefetched. */
#define BLOOMX_SCREENS_AHEAD 32
#define BLOOMX_BLOCKS_AHEAD 16

BLOOMX_INLINE void
bloomx_screen_prefetch(const uint8_t *block, uint64_t hash)
{
#pragma GCC unroll 3
	for (int field = 0; field < BLOOMX_SCREEN_BITS; field++)
		__builtin_prefetch(
			block + bloomx_position(bloomx_mix(hash + BLOOMX_MIX_STEP), field) / 8);
}

/* False if the block certainly does not report the hash. */
BLOOMX_INLINE bool
bloomx_screen_test(const uint8_t *block, uint64_t hash, int k)
{
	return k < BLOOMX_SCREEN_BITS ||
		   bloomx_word_test(block, bloomx_mix(hash + BLOOMX_MIX_STEP),
							BLOOMX_SCREEN_BITS);
}

BLOOMX_INLINE void
bloomx_block_prefetch(const uint8_t *block)
{
#pragma GCC unroll 8
	for (size_t line = 0; line < BLOOMX_BLOCK_BYTES; line += 64)
		__builtin_prefetch(block + line);
}

#endif
