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

extern void bloomx_layer_set(const BloomxLayer *layer, uint8_t *bits,
							 const uint64_t *hashes, size_t count);
extern void bloomx_layer_test(const BloomxLayer *layer, const uint8_t *bits,
							  const uint64_t *hashes, size_t count, bool *found);
extern BloomxFill bloomx_layer_measure(const BloomxLayer *layer, const uint8_t *bits,
									   const uint64_t *sorted, size_t count);

#endif
