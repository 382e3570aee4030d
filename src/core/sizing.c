/*
 * sizing.c
 *	  The probability model: how p is shared out, and how large a layer must be.
 *
 * Filters of one shape must have one geometry wherever they are built, or they could not
 * be united.  So this file uses only the operations that IEEE 754 rounds exactly (+, -,
 * *, / and sqrt), never log() or pow(), and the Makefile forbids fusing them.
 */
#include <float.h>
#include <math.h>

#include "core/list.h"
#include "core/sizing.h"

#if FLT_EVAL_METHOD == 2 || defined(__FAST_MATH__)
#error "bloomx needs plain IEEE double arithmetic (on 32-bit x86: -msse2 -mfpmath=sse)"
#endif

#define FIRST_LAYER_SHARE 0.9
#define LATER_LAYERS_SHARE (1 - FIRST_LAYER_SHARE - BLOOMX_COLLISION_SHARE)

/* A full layer's mean rate stays this many standard deviations under its budget. */
#define MARGIN_DEVIATIONS 5

/* No first layer takes more than this many bytes a key, plus a few blocks. */
#define MAX_BYTES_PER_KEY 7

/* A fit to the model: the best k is the classic one, less its square over this. */
#define K_REDUCTION_DIVISOR 300

/*
 * The loads of a block that are summed over: so many standard deviations either side
 * of the mean, and so many times k more above it, where the rate rises steeply.
 */
#define LOAD_DEVIATIONS 10
#define LOAD_TAIL_FACTOR 4

/*
 * The most that the rate of the layer with this number, counted from 0, may be.
 *
 * The sum of 1 / (i (i + 1)) stays under 1, so any number of layers, with the
 * share for collisions, stays under p.
 */
double
bloomx_layer_budget(double p, int layer)
{
	return layer == 0 ? FIRST_LAYER_SHARE * p
					  : LATER_LAYERS_SHARE * p / (layer * (layer + 1));
}

/*
 * How many bits a key should set, for a layer with this budget to be smallest.
 *
 * A classic filter is smallest at k = log2(1 / rate).  Blocks are unevenly
 * loaded, which moves the optimum down as k rises.
 */
int
bloomx_choose_k(double budget)
{
	double rate = budget * sqrt(2);
	int classic = 0;

	while (rate < 1)
	{
		rate *= 2;
		classic++;
	}
	return classic - classic * classic / K_REDUCTION_DIVISOR;
}

/* The expected rate of one block that holds exactly `keys` keys. */
static double
block_rate(uint64_t keys, int k)
{
	double draws_per_bit = (double) keys * k / BLOOMX_BLOCK_BITS;
	double clear = bloomx_power(1 - 1.0 / BLOOMX_BLOCK_BITS, keys * k);
	double set = 1 - clear;

	if (keys == 0)
		return 0;

	/* The share of set bits varies, which raises the mean of its kth power. */
	double variance = clear * (1 - (1 + draws_per_bit) * clear) / BLOOMX_BLOCK_BITS;

	return bloomx_power(set, k) *
		   bloomx_power(1 + variance / (set * set), k * (k - 1) / 2);
}

/*
 * A rate that a layer holding `keys` keys will practically never pass.  Block
 * loads are taken as independent Poisson variables.  That also covers a total
 * that is itself Poisson, as in the segments of a filter table.
 */
static double
worst_likely_rate(uint64_t keys, uint64_t blocks, int k)
{
	double mean_load = (double) keys / (double) blocks;
	double reach = LOAD_DEVIATIONS * sqrt(mean_load);
	uint64_t lightest = mean_load > reach ? (uint64_t) (mean_load - reach) : 0;
	uint64_t heaviest = (uint64_t) (mean_load + reach + LOAD_TAIL_FACTOR * k);
	double weight = 1, weights = 0, rates = 0, squares = 0;

	for (uint64_t load = lightest; load <= heaviest; load++)
	{
		double rate = block_rate(load, k);

		weights += weight;
		rates += weight * rate;
		squares += weight * rate * rate;
		weight *= mean_load / (double) (load + 1);
	}

	double mean = rates / weights;
	double variance = squares / weights - mean * mean;

	return variance > 0 ? mean + MARGIN_DEVIATIONS * sqrt(variance / (double) blocks)
						: mean;
}

/* The fewest blocks in which `keys` keys (at least one) stay within a budget. */
uint64_t
bloomx_blocks_for(uint64_t keys, double budget)
{
	/* Groups and segments ask the same question many times in a row. */
	static uint64_t last_keys, last_blocks;
	static double last_budget;

	assert(keys >= 1 && budget > 0);
	if (keys == last_keys && budget == last_budget)
		return last_blocks;

	int k = bloomx_choose_k(budget);
	uint64_t too_few = keys * k / BLOOMX_BLOCK_BITS;
	uint64_t enough = 2 * too_few + 1;

	while (worst_likely_rate(keys, enough, k) > budget)
	{
		too_few = enough;
		enough *= 2;
	}
	while (enough - too_few > 1)
	{
		uint64_t middle = too_few + (enough - too_few) / 2;

		if (worst_likely_rate(keys, middle, k) > budget)
			too_few = middle;
		else
			enough = middle;
	}
	last_keys = keys;
	last_budget = budget;
	last_blocks = enough;
	return enough;
}

/* The size of a filter of this shape that holds n keys, whether or not it fits. */
uint64_t
bloomx_estimate_bytes(BloomxShape shape)
{
	if (shape.p == 0)
		return bloomx_list_bytes(shape.n, shape.n > 1 ? 0 : 64);
	if (shape.n <= BLOOMX_MAX_EXACT)
		return BLOOMX_FIXED_HEADER_BYTES + shape.n * sizeof(uint64_t);
	return BLOOMX_FIXED_HEADER_BYTES + BLOOMX_LAYER_HEADER_BYTES +
		   bloomx_blocks_for(shape.n, bloomx_layer_budget(shape.p, 0)) *
			   BLOOMX_BLOCK_BYTES;
}

/* Does a filter of this shape, with n keys, fit in one value? */
bool
bloomx_shape_fits(BloomxShape shape)
{
	if (shape.p == 0)
		return shape.n <= BLOOMX_MAX_LIST_HASHES;
	return shape.n <= BLOOMX_MAX_BYTES / MAX_BYTES_PER_KEY ||
		   bloomx_estimate_bytes(shape) <= BLOOMX_MAX_BYTES;
}

/* The first layer of every filter of this shape, which must fit. */
BloomxLayer
bloomx_first_layer(BloomxShape shape)
{
	double budget = bloomx_layer_budget(shape.p, 0);

	assert(bloomx_shape_fits(shape));
	return (BloomxLayer){.blocks = (uint32_t) bloomx_blocks_for(shape.n, budget),
						 .k = bloomx_choose_k(budget),
						 .capacity = shape.n};
}
