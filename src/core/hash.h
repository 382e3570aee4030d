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

static inline uint64_t
bloomx_hash_integer(int64_t key)
{
	uint8_t bytes[sizeof(key)];

	bloomx_store64(bytes, (uint64_t) key);
	return XXH3_64bits(bytes, sizeof(bytes));
}

static inline uint64_t
bloomx_digest(const void *content, size_t length, uint64_t seed)
{
	return XXH3_64bits_withSeed(content, length, seed);
}

#endif
