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

/*
 * The inner loops that gain from vector instructions, in a version for each.  All give
 * the same bits and counts.  The portable one serves until the CPU has been asked.
 */
typedef struct BloomxKernels
{
	const char *name;
	bool (*is_supported)(void);

	/* The number of set bits in a block. */
	int (*count)(const uint8_t *block);

	/* As bloomx_layer_set(), but not cancellable. */
	void (*set)(const BloomxLayer *layer, uint8_t *bits, const uint64_t *hashes,
				size_t count);
} BloomxKernels;

/* Slowest first; ends with NULL. */
extern const BloomxKernels *const bloomx_all_kernels[];

/* The version in use. */
extern const BloomxKernels *bloomx_kernels;

/* May hash lists be probed with the instructions of BMI2? */
extern bool bloomx_use_bmi2;

/* Sets both of those to the fastest that this CPU runs. */
extern void bloomx_choose_kernels(void);

/* The portable `set`, which the other versions fall back on. */
extern void bloomx_set_portable(const BloomxLayer *layer, uint8_t *bits,
								const uint64_t *hashes, size_t count);

/* kernels_x86.c */
extern const BloomxKernels bloomx_kernels_avx2;
extern const BloomxKernels bloomx_kernels_avx512;

#endif
