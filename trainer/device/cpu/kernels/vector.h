/* The widest vector of floats that the instruction set has, for the few loops that must keep their data in registers.
 */
#pragma once

#include <stdint.h>

/* The lanes of the first halves of two vectors, taken in turn; and of their second halves. */
#if defined(__AVX512F__)
#define LANES 16
#define FIRST_HALVES 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#define SECOND_HALVES 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31
#elif defined(__AVX2__)
#define LANES 8
#define FIRST_HALVES 0, 8, 1, 9, 2, 10, 3, 11
#define SECOND_HALVES 4, 12, 5, 13, 6, 14, 7, 15
#else
#define LANES 4
#define FIRST_HALVES 0, 4, 1, 5
#define SECOND_HALVES 2, 6, 3, 7
#endif

#if defined(__AVX512F__) || defined(__aarch64__)
#define VECTOR_REGISTERS 32
#else
#define VECTOR_REGISTERS 16
#endif

typedef float Vector __attribute__((vector_size(LANES * sizeof(float)), aligned(sizeof(float)), may_alias));

#ifdef __clang__
#define SHUFFLE(a, b, lanes) __builtin_shufflevector(a, b, lanes)
#else
#define SHUFFLE(a, b, lanes) __builtin_shuffle(a, b, (int32_t __attribute__((vector_size(sizeof(Vector))))){lanes})
#endif

/* Transposes LANES x LANES floats, by interleaving the rows once for each bit of a lane's number. */
static inline void transpose_square(float *to, int64_t to_stride, const float *from, int64_t from_stride)
{
    Vector rows[LANES], mixed[LANES];

#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++)
        rows[i] = *(const Vector *)(from + i * from_stride);
#pragma GCC unroll 4
    for (int round = 0; round < __builtin_ctz(LANES); round++) {
#pragma GCC unroll 8
        for (int i = 0; i < LANES / 2; i++) {
            mixed[2 * i] = SHUFFLE(rows[i], rows[i + LANES / 2], FIRST_HALVES);
            mixed[2 * i + 1] = SHUFFLE(rows[i], rows[i + LANES / 2], SECOND_HALVES);
        }
#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++)
            rows[i] = mixed[i];
    }
#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++)
        *(Vector *)(to + i * to_stride) = rows[i];
}
