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
#include "core/kernels.h"

#ifdef __x86_64__

#include <immintrin.h>

#define AVX2 __attribute__((target("avx2")))
#define AVX512 __attribute__((target("avx512f,avx512dq,avx512vl,avx512vpopcntdq")))

#define LANES 8
#define SET_BATCH 32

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

/*
 * Looks up each half byte's count. A byte lane sums at most 16 * 8, so none
 * overflows.
 */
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
 * Lists the 32-bit cells that eight hashes touch, and the bit in each: k
 * vectors of both.  Follows bloomx_scale(), bloomx_mix() and bloomx_position().
 */
AVX512 static inline void
derive(const uint64_t *eight_hashes, uint32_t blocks, int k, Halves *cells, Halves *masks)
{
	Words hashes;

	memcpy(&hashes, eight_hashes, sizeof(hashes));

	__m512i range = _mm512_set1_epi64(blocks);
	Words high = (Words) _mm512_mul_epu32((__m512i) (hashes >> 32), range);
	Words low = (Words) _mm512_mul_epu32((__m512i) hashes, range);
	Halves first_cell = __builtin_convertvector((high + (low >> 32)) >> 32, Halves) *
						(BLOOMX_BLOCK_BITS / 32);

	while (k > 0)
	{
		hashes += BLOOMX_MIX_STEP;

		Words words = (hashes ^ (hashes >> 30)) * BLOOMX_MIX_FIRST;

		words = (words ^ (words >> 27)) * BLOOMX_MIX_SECOND;
		words ^= words >> 31;
		for (int field = 0; field < BLOOMX_POSITIONS_PER_WORD && k > 0; field++, k--)
		{
			Halves positions = __builtin_convertvector(words, Halves) % BLOOMX_BLOCK_BITS;

			*cells++ = first_cell + positions / 32;
			*masks++ = ((Halves){0} + 1) << (positions % 32);
			words >>= BLOOMX_POSITION_BITS;
		}
	}
}

AVX512 static void
set_avx512(const BloomxLayer *layer, uint8_t *bits, const uint64_t *hashes, size_t count)
{
	Halves cells[SET_BATCH / LANES * BLOOMX_MAX_K],
		masks[SET_BATCH / LANES * BLOOMX_MAX_K];
	size_t k = layer->k;

	for (; count >= SET_BATCH; count -= SET_BATCH, hashes += SET_BATCH)
	{
		for (size_t i = 0; i < SET_BATCH / LANES; i++)
			derive(hashes + i * LANES, layer->blocks, layer->k, cells + i * k,
				   masks + i * k);
		for (size_t i = 0; i < SET_BATCH / LANES * k; i++)
		{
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
