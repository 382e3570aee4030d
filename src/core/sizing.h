/*
 * sizing.h
 *	  The probability model: how p is shared out, and how large a layer must be.
 */
#ifndef BLOOMX_SIZING_H
#define BLOOMX_SIZING_H

#include "core/filter.h"

/* The share of p kept for absent keys whose 64-bit hash equals a present key's. */
#define BLOOMX_COLLISION_SHARE 0.01
#define BLOOMX_HASH_VALUES 0x1p64

/* As pow(), but with the same result on every platform. */
static inline double
bloomx_power(double base, uint64_t exponent)
{
	double result = 1;

	for (; exponent > 0; exponent /= 2)
	{
		if (exponent % 2)
			result *= base;
		base *= base;
	}
	return result;
}

extern double bloomx_layer_budget(double p, int layer);
extern int bloomx_choose_k(double budget);
extern uint64_t bloomx_blocks_for(uint64_t keys, double budget);
extern uint64_t bloomx_estimate_bytes(BloomxShape shape);
extern bool bloomx_shape_fits(BloomxShape shape);
extern BloomxLayer bloomx_first_layer(BloomxShape shape);

#endif
