/*
 * check.h
 *	  What the core's tests share.  Keys are numbered, and all choices seeded.
 */
#ifndef BLOOMX_TEST_CHECK_H
#define BLOOMX_TEST_CHECK_H

#include <stdlib.h>

#include "core/filter.h"

#define lengthof(array) (sizeof(array) / sizeof((array)[0]))

#define CHECK(condition) check(condition, #condition, __FILE__, __LINE__)

/* Defines a test, and registers it before main() runs. */
#define TEST(name)                                                                       \
	static void name(void);                                                              \
	__attribute__((constructor)) static void register_##name(void)                       \
	{                                                                                    \
		register_test(#name, name);                                                      \
	}                                                                                    \
	static void name(void)

/* No test adds a key from this number up. */
#define ABSENT (INT64_C(1) << 40)

extern void check(bool passed, const char *condition, const char *file, int line);
extern void register_test(const char *name, void (*run)(void));

extern uint64_t random_below(uint64_t limit);
extern uint64_t *hashes_of(int64_t first, size_t count);
extern BloomxFilter new_filter(uint64_t n, double p);
extern BloomxFilter filled_filter(uint64_t n, double p, int64_t first, size_t count);
extern BloomxStatus add_hashes(BloomxFilter *filter, uint64_t *hashes, size_t count);
extern void add_keys(BloomxFilter *filter, int64_t first, size_t count);
extern BloomxStatus unite(BloomxFilter *result, const BloomxFilter *a,
						  const BloomxFilter *b);
extern size_t count_reported(const BloomxFilter *filter, int64_t first, size_t count);
extern bool same_bytes(const BloomxFilter *a, const BloomxFilter *b);
extern bool is_valid(const BloomxFilter *filter);

#endif
