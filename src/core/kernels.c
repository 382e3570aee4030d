/*
 * kernels.c
 *	  The portable inner loops, and the choice among the versions.
 */
#include "core/layer.h"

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

void
bloomx_set_portable(const BloomxLayer *layer, uint8_t *bits, const uint64_t *hashes,
					size_t count)
{
	uint32_t blocks = layer->blocks;
	int k = layer->k;

	for (size_t i = 0; i < count; i++)
	{
		if (i + BLOOMX_BLOCKS_AHEAD < count)
			bloomx_block_prefetch(
				bits + bloomx_block_offset(hashes[i + BLOOMX_BLOCKS_AHEAD], blocks));
		bloomx_block_set(bits + bloomx_block_offset(hashes[i], blocks), hashes[i], k);
	}
}

static const BloomxKernels portable = {"portable", always, count_portable,
									   bloomx_set_portable};

const BloomxKernels *const bloomx_all_kernels[] = {
	&portable,
#ifdef __x86_64__
	&bloomx_kernels_avx2,
	&bloomx_kernels_avx512,
#endif
	NULL,
};

const BloomxKernels *bloomx_kernels = &portable;
bool bloomx_use_bmi2;

void
bloomx_choose_kernels(void)
{
	for (int i = 0; bloomx_all_kernels[i]; i++)
		if (bloomx_all_kernels[i]->is_supported())
			bloomx_kernels = bloomx_all_kernels[i];
#ifdef __x86_64__
	/* AMD's family 17h, and 15h before it, take hundreds of cycles for PDEP. */
	bloomx_use_bmi2 = __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2") &&
					  __builtin_cpu_supports("popcnt") &&
					  !__builtin_cpu_is("amdfam15h") && !__builtin_cpu_is("amdfam17h");
#endif
}
