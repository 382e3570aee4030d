/*
 * kernels.h
 *	  The inner loops, in one version for each instruction set.
 *
 * All versions give the same bits and answers.  The portable one is in use
 * until bloomx_choose_kernels() has asked the CPU.
 */
#ifndef BLOOMX_KERNELS_H
#define BLOOMX_KERNELS_H

#include "core/filter.h"

typedef struct BloomxKernels
{
	const char *name;
	bool (*is_supported)(void);

	/* The number of set bits in a block. */
	int (*count)(const uint8_t *block);

	/* As bloomx_layer_set() and bloomx_layer_test(), but not cancellable. */
	void (*set)(const BloomxLayer *layer, uint8_t *bits, const uint64_t *hashes,
				size_t count);
	void (*test)(const BloomxLayer *layer, const uint8_t *bits, const uint64_t *hashes,
				 size_t count, bool *found);
} BloomxKernels;

/* kernels_x86.c */
extern const BloomxKernels bloomx_kernels_avx2;
extern const BloomxKernels bloomx_kernels_avx512;

/* Slowest first; ends with NULL. */
extern const BloomxKernels *const bloomx_all_kernels[];

extern const BloomxKernels *bloomx_kernels;

extern void bloomx_choose_kernels(void);

#endif
