/*
 * conda-forge's PostgreSQL 18 asks for this header, which glibc 2.26 folded into
 * another.
 */
#include <locale.h>
