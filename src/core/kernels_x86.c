/*
 * kernels_x86.c
 *	  The inner loops for AVX2 and AVX-512.
 *
 * Only these functions may use those instructions, by their target attributes,
 * so the module as a whole runs on any x86-64.
 *
 * Vectors count bits, and with AVX-512 derive positions.  AVX2 has no 64-bit
 * multiply, and loses to scalar code at that.  Gathers and scatters lose to
 * scalar loads and stores on both, so testing has no vector version.
 */
#include "core/layer.h"

#ifdef __x86_64__

#include <immintrin.h>

#define AVX2 __attribute__((target("avx2")))
#define AVX512 __attribute__((target("avx512f,avx512dq,avx512vl,avx512vpopcntdq")))

#define LANES 8
#define SET_BATCH 16

static bool
has_avx2(void)
{
	return __builtin_cpu_supports("avx2");
}

static bool
has_avx512(void)
{
	return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
		   __builtin_cpu_supports("avx512vl") &&
		   __builtin_cpu_supports("avx512vpopcntdq");
}

/* Looks up each half byte's count.  A byte lane sums at most 16 * 8, so none overflows. */
AVX2 static int
count_avx2(const uint8_t *block)
{
	const __m256i counts = _mm256_broadcastsi128_si256(
		_mm_setr_epi8(0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4));
	const __m256i low_half = _mm256_set1_epi8(0x0f);
	__m256i sums = _mm256_setzero_si256();

	for (size_t i = 0; i < BLOOMX_BLOCK_BYTES; i += sizeof(__m256i))
	{
		__m256i bytes = _mm256_loadu_si256((const void *) (block + i));

		sums = _mm256_add_epi8(sums, _mm256_shuffle_epi8(counts, bytes & low_half));
		sums = _mm256_add_epi8(sums,
							   _mm256_shuffle_epi8(counts, _mm256_srli_epi16(bytes, 4) &
															   low_half));
	}
	sums = _mm256_sad_epu8(sums, _mm256_setzero_si256());
	return (int) (sums[0] + sums[1] + sums[2] + sums[3]);
}

AVX512 static int
count_avx512(const uint8_t *block)
{
	__m512i sums = _mm512_setzero_si512();

#pragma GCC unroll 8
	for (size_t i = 0; i < BLOOMX_BLOCK_BYTES; i += sizeof(__m512i))
		sums = _mm512_add_epi64(sums, _mm512_popcnt_epi64(_mm512_loadu_si512(block + i)));
	return (int) _mm512_reduce_add_epi64(sums);
}

typedef uint64_t Words __attribute__((vector_size(LANES * sizeof(uint64_t))));
typedef uint32_t Halves __attribute__((vector_size(LANES * sizeof(uint32_t))));

/*
 * Lists the 32-bit cells that eight hashes touch, and the bit in each, and counts
 * the vectors: k of both.  Follows bloomx_scale(), bloomx_mix() and bloomx_position().
 */
AVX512 static inline int
derive(const uint64_t *eight_hashes, uint32_t blocks, int k, Halves *cells, Halves *masks)
{
	Words hashes;
	int listed = 0;

	memcpy(&hashes, eight_hashes, sizeof(hashes));

	__m512i range = _mm512_set1_epi64(blocks);
	Words high = (Words) _mm512_mul_epu32((__m512i) (hashes >> 32), range);
	Words low = (Words) _mm512_mul_epu32((__m512i) hashes, range);
	Halves first_cell = __builtin_convertvector((high + (low >> 32)) >> 32, Halves) *
						(BLOOMX_BLOCK_BITS / 32);

	while (listed < k)
	{
		hashes += BLOOMX_MIX_STEP;

		Words words = (hashes ^ (hashes >> 30)) * BLOOMX_MIX_FIRST;

		words = (words ^ (words >> 27)) * BLOOMX_MIX_SECOND;
		words ^= words >> 31;
		for (int field = 0; field < BLOOMX_POSITIONS_PER_WORD && listed < k; field++)
		{
			Halves positions = __builtin_convertvector(words, Halves) % BLOOMX_BLOCK_BITS;

			cells[listed] = first_cell + positions / 32;
			masks[listed++] = ((Halves){0} + 1) << (positions % 32);
			words >>= BLOOMX_POSITION_BITS;
		}
	}
	return listed;
}

AVX512 static void
set_avx512(const BloomxLayer *layer, uint8_t *bits, const uint64_t *hashes, size_t count)
{
	Halves cells[SET_BATCH / LANES * BLOOMX_MAX_K],
		masks[SET_BATCH / LANES * BLOOMX_MAX_K];

	for (; count >= SET_BATCH; count -= SET_BATCH, hashes += SET_BATCH)
	{
		size_t ahead_end = count / 2 < SET_BATCH ? count : (size_t) 2 * SET_BATCH;
		size_t vectors = 0;

		for (size_t i = 0; i < SET_BATCH; i += LANES)
			vectors += derive(hashes + i, layer->blocks, layer->k, cells + vectors,
							  masks + vectors);
		for (size_t i = 0; i < vectors; i++)
		{
			/* The next batch's blocks, spread out: a burst of prefetches stalls. */
			for (size_t next = SET_BATCH + i; next < ahead_end; next += vectors)
				bloomx_block_prefetch(bits +
									  bloomx_block_offset(hashes[next], layer->blocks));
#pragma GCC unroll 8
			for (int lane = 0; lane < LANES; lane++)
			{
				uint8_t *cell = bits + cells[i][lane] * sizeof(uint32_t);
				uint32_t content;

				memcpy(&content, cell, sizeof(content));
				content |= masks[i][lane];
				memcpy(cell, &content, sizeof(content));
			}
		}
	}
	bloomx_set_portable(layer, bits, hashes, count);
}

const BloomxKernels bloomx_kernels_avx2 = {"avx2", has_avx2, count_avx2,
										   bloomx_set_portable};
const BloomxKernels bloomx_kernels_avx512 = {"avx512", has_avx512, count_avx512,
											 set_avx512};

#endif
