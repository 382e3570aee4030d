/*
 * hash.h
 *	  The one hash function behind keys and digests.
 *
 * XXH3's output has been frozen since xxHash 0.8.0 and is the same on every
 * platform.  Stored filters depend on that.
 */
#ifndef BLOOMX_HASH_H
#define BLOOMX_HASH_H

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "core/bytes.h"

#if XXH_VERSION_NUMBER < 800
#error "bloomx needs xxHash 0.8.0 or later"
#endif

static inline uint64_t
bloomx_hash_bytes(const void *key, size_t length)
{
	return XXH3_64bits(key, length);
}

/* With a seed of 0 this equals bloomx_hash_bytes(). */
static inline uint64_t
bloomx_hash_seeded(const void *key, size_t length, uint64_t seed)
{
	return XXH3_64bits_withSeed(key, length, seed);
}

static inline uint64_t
bloomx_hash_integer(int64_t key, uint64_t seed)
{
	uint8_t bytes[sizeof(key)];

	bloomx_store64(bytes, (uint64_t) key);
	return bloomx_hash_seeded(bytes, sizeof(bytes), seed);
}

#endif
