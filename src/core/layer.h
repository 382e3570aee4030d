/*
 * layer.h
 *	  Setting, testing and measuring the bits of one layer.
 */
#ifndef BLOOMX_LAYER_H
#define BLOOMX_LAYER_H

#include "core/filter.h"

typedef struct BloomxFill
{
	double rate; /* the chance that the layer reports an absent hash */
	double keys; /* estimated distinct keys in it */
} BloomxFill;

/*
 * Sets the bits of the hashes.  It is fastest when neighbours share their leading
 * bits.
 */
extern void bloomx_layer_set(const BloomxLayer *layer, uint8_t *bits,
							 const uint64_t *hashes, size_t count);

/* Sets found[i] for each hash that the layer reports, and leaves the rest. */
extern void bloomx_layer_test(const BloomxLayer *layer, const uint8_t *bits,
							  const uint64_t *hashes, size_t count, bool *found);

/*
 * Measures the layer as it would be with some sorted hashes added, without
 * changing it.  NULL bits stand for an empty layer.
 */
extern BloomxFill bloomx_layer_measure(const BloomxLayer *layer, const uint8_t *bits,
									   const uint64_t *sorted, size_t count);

#endif
