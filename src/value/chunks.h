/*
 * chunks.h
 *	  Reading an uncompressed TOAST value straight from its pages.
 *
 * The caller's snapshot must see the value's row during each call.
 */
#ifndef BLOOMX_CHUNKS_H
#define BLOOMX_CHUNKS_H

#define BLOOMX_MAX_SLICES 32

/* Where the chunks of one value were when the map was made. */
typedef struct BloomxChunkMap BloomxChunkMap;

typedef struct BloomxSlice
{
	BloomxChunkMap *map;
	size_t offset;
	size_t length;
	uint8 *buffer;
} BloomxSlice;

/* Maps an external, uncompressed value, as one allocation in CurrentMemoryContext. */
extern BloomxChunkMap *bloomx_map_chunks(const struct varlena *datum);

/* Moves a map to longer-lived memory, and returns its new address. */
extern BloomxChunkMap *bloomx_keep_map(BloomxChunkMap *map, MemoryContext memory);

/* Has a read found the map to be wrong?  Reads through it are then right, but slow. */
extern bool bloomx_map_is_outdated(const BloomxChunkMap *map);

/* Fills the buffers of up to BLOOMX_MAX_SLICES slices, overlapping the cache misses. */
extern void bloomx_read_slices(const BloomxSlice *slices, int count);

extern bool bloomx_try_read_chunks(const struct varlena *datum, size_t offset,
								   size_t length, uint8 *buffer);

#endif
