// What a tasklet may use.
#ifndef COPYPLAN_TASKLETS_H
#define COPYPLAN_TASKLETS_H
#include "common/values.h"

#ifdef __CUDACC_RTC__
// What a tasklet finds in <math.h> and <stdint.h> elsewhere.
#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fc00000)
#define M_E 2.7182818284590452354
#define M_PI 3.14159265358979323846
#define INT32_MAX 2147483647
#define INT32_MIN (-INT32_MAX - 1)
#define UINT32_MAX 4294967295U
#define INT64_MAX 9223372036854775807L
#define INT64_MIN (-INT64_MAX - 1)
#define UINT64_MAX 18446744073709551615UL
#else
#include <math.h>
#endif

#endif
