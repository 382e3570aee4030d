/*
 * bytes.h
 *	  Little-endian loads and stores at any alignment.
 */
#ifndef BLOOMX_BYTES_H
#define BLOOMX_BYTES_H

#include <stdint.h>
#include <string.h>

#if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
#define BLOOMX_LITTLE_ENDIAN(word) __builtin_bswap64(word)
#else
#define BLOOMX_LITTLE_ENDIAN(word) (word)
#endif

static inline uint64_t
bloomx_load64(const uint8_t *source)
{
	uint64_t word;

	memcpy(&word, source, sizeof(word));
	return BLOOMX_LITTLE_ENDIAN(word);
}

static inline uint32_t
bloomx_load32(const uint8_t *source)
{
	return source[0] | source[1] << 8 | source[2] << 16 | (uint32_t) source[3] << 24;
}

static inline void
bloomx_store32(uint8_t *target, uint32_t word)
{
	for (int i = 0; i < 4; i++)
		target[i] = (uint8_t) (word >> 8 * i);
}

static inline void
bloomx_store64(uint8_t *target, uint64_t word)
{
	word = BLOOMX_LITTLE_ENDIAN(word);
	memcpy(target, &word, sizeof(word));
}

#endif
