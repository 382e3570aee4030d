/*
 * select.h
 *	  Counting and finding the set bits of a word, with or without the CPU's help.
 *
 * `instructions` must be a constant, so that only one way is compiled into a caller.
 */
#ifndef BLOOMX_SELECT_H
#define BLOOMX_SELECT_H

#include "core/block.h"

typedef enum BloomxInstructions
{
	BLOOMX_PORTABLE,
	BLOOMX_BMI2 /* only in a BLOOMX_TARGET_BMI2 function, and if bloomx_use_bmi2 is set */
} BloomxInstructions;

#ifdef __x86_64__
#define BLOOMX_TARGET_BMI2 __attribute__((target("bmi,bmi2,popcnt")))
#else
#define BLOOMX_TARGET_BMI2
#endif

#define BLOOMX_EVERY_BYTE UINT64_C(0x0101010101010101)

/* Each byte of the result counts the set bits in that byte of the word and those below. */
BLOOMX_INLINE uint64_t
bloomx_running_counts(uint64_t word)
{
	word -= (word >> 1) & 0x55 * BLOOMX_EVERY_BYTE;
	word = (word & 0x33 * BLOOMX_EVERY_BYTE) + ((word >> 2) & 0x33 * BLOOMX_EVERY_BYTE);
	return ((word + (word >> 4)) & 0x0f * BLOOMX_EVERY_BYTE) * BLOOMX_EVERY_BYTE;
}

/* How many of the running counts are at most `rank`, which is below 128. */
BLOOMX_INLINE unsigned
bloomx_counts_up_to(uint64_t counts, unsigned rank)
{
	uint64_t at_most =
		(((rank | 0x80) * BLOOMX_EVERY_BYTE - counts) >> 7) & BLOOMX_EVERY_BYTE;

	return (unsigned) (at_most * BLOOMX_EVERY_BYTE >> 56);
}

/* The number of set bits. */
BLOOMX_INLINE unsigned
bloomx_count_bits(uint64_t word, BloomxInstructions instructions)
{
	if (instructions == BLOOMX_BMI2)
		return __builtin_popcountll(word);
	return bloomx_running_counts(word) >> 56;
}

/* The place of the set bit that has `rank` set bits below it.  There must be one. */
BLOOMX_INLINE unsigned
bloomx_select_bit(uint64_t word, unsigned rank, BloomxInstructions instructions)
{
#ifdef __x86_64__
	if (instructions == BLOOMX_BMI2)
	{
		/* The intrinsic would not compile in a function that portable code inlines too. */
		__asm__ volatile("pdep %0, %1, %0" : "+r"(word) : "r"(UINT64_C(1) << rank));
		return __builtin_ctzll(word);
	}
#else
	(void) instructions;
#endif

	uint64_t counts = bloomx_running_counts(word);
	unsigned byte_start = 8 * bloomx_counts_up_to(counts, rank);
	unsigned rank_in_byte = rank - (uint8_t) (counts << 8 >> byte_start);

	/* Give each bit of that byte a byte of its own, and count in the same way. */
	uint64_t spread =
		(uint8_t) (word >> byte_start) * BLOOMX_EVERY_BYTE & UINT64_C(0x8040201008040201);
	uint64_t bits = ((spread + 0x7f * BLOOMX_EVERY_BYTE) >> 7) & BLOOMX_EVERY_BYTE;

	return byte_start + bloomx_counts_up_to(bits * BLOOMX_EVERY_BYTE, rank_in_byte);
}

#endif
