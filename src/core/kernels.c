/*
 * kernels.c
 *	  The portable inner loops, and the choice among the versions.
 */
#include "core/kernels.h"
#include "core/scalar_loops.h"

static bool
always(void)
{
	return true;
}

static int
count_portable(const uint8_t *block)
{
	int set_bits = 0;

	for (size_t i = 0; i < BLOOMX_BLOCK_BYTES; i += sizeof(uint64_t))
		set_bits += __builtin_popcountll(bloomx_load64(block + i));
	return set_bits;
}

static void
set_portable(const BloomxLayer *layer, uint8_t *bits, const uint64_t *hashes,
			 size_t count)
{
	bloomx_scalar_set(layer, bits, hashes, count);
}

static void
test_portable(const BloomxLayer *layer, const uint8_t *bits, const uint64_t *hashes,
			  size_t count, bool *found)
{
	bloomx_scalar_test(layer, bits, hashes, count, found);
}

static const BloomxKernels portable = {"portable", always, count_portable, set_portable,
									   test_portable};

const BloomxKernels *const bloomx_all_kernels[] = {
	&portable,
#ifdef __x86_64__
	&bloomx_kernels_avx2,
	&bloomx_kernels_avx512,
#endif
	NULL,
};

const BloomxKernels *bloomx_kernels = &portable;

void
bloomx_choose_kernels(void)
{
	for (int i = 0; bloomx_all_kernels[i]; i++)
		if (bloomx_all_kernels[i]->is_supported())
			bloomx_kernels = bloomx_all_kernels[i];
}
