/*
 * The matmul of matrices of any type, with sums in fp32. Packing widens what the processor cannot multiply.
 *
 * c is cut into patches, about one for each thread. A patch is computed block by block: for each slab of the depth, one
 * band of columns after another. The block of b stays in the second-level cache while the panels of a pass by it.
 *
 * Cores are seldom equally fast, so a thread that has no patch left takes blocks from the others'. An element's sum has
 * one order, whoever computes it and however many threads there are.
 */
#include <stdatomic.h>

#include "trainer/device/cpu/kernels/panels.h"

#define PATCH_ROWS 1056
#define PATCH_BANDS 8
/* The next block of b is packed during this many last strips. Any earlier, it would have left the cache again. */
#define PACKING_STRIPS 24

G_STATIC_ASSERT(PATCH_ROWS % GROUP == 0 && GROUP % TILE_ROWS == 0 && BAND % TILE_COLUMNS == 0);

typedef float BandSums[PATCH_ROWS][BAND];

typedef struct {
    _Alignas(LINE_BYTES) float a[PATCH_ROWS / TILE_ROWS][A_PANEL_FLOATS];
    float b[2][BAND / TILE_COLUMNS * B_PANEL_FLOATS];
    float bias[BAND];
    BandSums sums[PATCH_BANDS];
    PrefetchList prefetches;
} Workspace;

typedef struct {
    _Alignas(LINE_BYTES) Range rows, columns;
    int slabs, bands;
    BandSums *sums; /* its first thread's, for what cannot be summed in c itself: 16-bit numbers and ragged edges */
    atomic_int taken, helpers;
    atomic_int slabs_done[PATCH_BANDS];
} Patch;

typedef struct {
    int slab, band;
    Range depth, columns; /* empty if the patch has no more blocks */
} Block;

/* One thread's work on one patch. */
typedef struct {
    const MatmulArgs *args;
    Workspace *w;
    Patch *patch;
    Block block, next;
    int packed_slab; /* of a */
    int turn;        /* which of the two blocks of b is in use */
    Packing a, b;
} Worker;

static int64_t parts_of(int64_t length, int64_t most)
{
    return (length + most - 1) / most;
}

/* One of `parts` nearly equal runs of whole units. */
static Range cut(Range whole, int unit, int64_t part, int64_t parts)
{
    int64_t units = parts_of(whole.count, unit), first = units * part / parts * unit;

    return (Range){whole.first + first, (int)(MIN(whole.count, units * (part + 1) / parts * unit) - first)};
}

static Range patch_rows(const Patch *patch, int first, int most)
{
    return (Range){patch->rows.first + first, MIN(most, patch->rows.count - first)};
}

static Range depth_of(const MatmulArgs *args)
{
    return (Range){0, (int)matmul_depth(args)};
}

static Block take_block(const Worker *me)
{
    Patch *patch = me->patch;
    int number = patch->taken++, slab = number / patch->bands, band = number % patch->bands;

    if (slab >= patch->slabs)
        return (Block){0};
    return (Block){slab, band, cut(depth_of(me->args), LANES * numbers_a_word(&me->args->a), slab, patch->slabs),
                   cut(patch->columns, TILE_COLUMNS, band, patch->bands)};
}

static Packing packing_of_group(const Worker *me, int row)
{
    if (row >= me->patch->rows.count)
        return (Packing){0};
    return FOR_ISA(packing_of_a)(me->args, patch_rows(me->patch, row, GROUP), me->block.depth,
                                 me->w->a[row / TILE_ROWS]);
}

static Packing packing_of_next(const Worker *me)
{
    if (me->next.depth.count == 0)
        return (Packing){0};
    return FOR_ISA(packing_of_b)(me->args, me->next.depth, me->next.columns, me->w->b[!me->turn]);
}

/* While a slab meets its first band, a is packed a group ahead. */
static void prefetch_later_a(Worker *me, int row)
{
    int ahead = TILE_ROWS;

    if (me->packed_slab != me->block.slab) {
        if (row % GROUP == 0)
            me->a = packing_of_group(me, row + GROUP);
        packing_prefetch(&me->a, &me->w->prefetches, row % GROUP + TILE_ROWS, GROUP);
        ahead = GROUP;
    }

    float *panel = me->w->a[row + ahead < me->patch->rows.count ? (row + ahead) / TILE_ROWS : 0];
    int64_t words = words_for(&me->args->a, me->block.depth.count);
    if (me->args->a_transposed)
        prefetch_later(&me->w->prefetches, matrix_dense(panel, TYPE_F32, 1, words * TILE_ROWS));
    else
        prefetch_later(&me->w->prefetches, (Matrix){panel, TYPE_F32, TILE_ROWS, words, A_ROW_STRIDE});
}

static void prefetch_later_b(Worker *me, int row)
{
    int strips = (int)parts_of(me->patch->rows.count, TILE_ROWS), parts = MIN(PACKING_STRIPS, strips);
    int part = row / TILE_ROWS - (strips - parts);

    if (part == 0) {
        me->next = take_block(me);
        me->b = packing_of_next(me);
    }
    if (part >= 0)
        packing_prefetch(&me->b, &me->w->prefetches, part + 1, parts);
}

/* Whether tiles can go between the registers and this strip of c with no copy in between. */
static bool takes_tiles(const Matrix *c)
{
    return (c->type == TYPE_F32 || is_paired(c)) && c->rows == TILE_ROWS && c->columns % LANES == 0;
}

/* Where the sums of a strip of c are kept from slab to slab. */
static Matrix sums_for(const Worker *me, Matrix c, int row)
{
    if (c.type == TYPE_F32 && takes_tiles(&c))
        return c;

    float *sums = me->patch->slabs > 1 ? me->patch->sums[me->block.band][row] : me->w->sums[0][0];
    return (Matrix){sums, TYPE_F32, c.rows, c.columns, BAND};
}

static void multiply_rows(Worker *me, int row)
{
    const MatmulArgs *args = me->args;
    Workspace *w = me->w;
    Matrix c = matrix_part(args->c, patch_rows(me->patch, row, TILE_ROWS), me->block.columns);
    Matrix sums = sums_for(me, c, row);
    bool first = me->block.slab == 0, last = me->block.slab == me->patch->slabs - 1, apart = sums.data != c.data;

    w->prefetches.count = 0;
    if (!apart || me->patch->slabs > 1)
        prefetch_later(&w->prefetches, matrix_rows(sums, TILE_ROWS, TILE_ROWS));
    if (apart && (last || (first && c.accumulate)))
        prefetch_later(&w->prefetches, matrix_rows(c, TILE_ROWS, TILE_ROWS));
    prefetch_later_a(me, row);
    prefetch_later_b(me, row);

    bool is_direct = takes_tiles(&c);
    for (int i = 0; !is_direct && first && c.accumulate && i < c.rows; i++)
        span_copy(&c, i, 0, c.columns, matrix_at(&sums, i, 0));

    Strip strip = {.a = w->a[row / TILE_ROWS],
                   .b = w->b[me->turn],
                   .bias = first && args->bias ? w->bias : NULL,
                   .earlier = first && !c.accumulate ? (Matrix){0}
                              : first && is_direct   ? c
                                                     : sums,
                   .c = last && is_direct ? c : sums,
                   .depth = words_for(&args->a, me->block.depth.count),
                   .a_transposed = args->a_transposed,
                   .paired = is_paired(&args->a)};
    FOR_ISA(multiply_strip)(&strip, &w->prefetches);
    c.accumulate = false;
    for (int i = 0; !is_direct && last && i < c.rows; i++)
        span_store(&c, i, 0, c.columns, matrix_at(&sums, i, 0));

    packing_catch_up(&me->a);
    packing_catch_up(&me->b);
}

static void multiply_block(Worker *me)
{
    Block block = me->block;

    if (me->packed_slab != block.slab)
        pack_at_once(packing_of_group(me, 0));
    if (me->args->bias && block.slab == 0)
        memcpy(me->w->bias, me->args->bias + block.columns.first, block.columns.count * sizeof(float));
    while (me->patch->slabs_done[block.band] < block.slab)
        g_thread_yield();
    for (int row = 0; row < me->patch->rows.count; row += TILE_ROWS)
        multiply_rows(me, row);
    me->patch->slabs_done[block.band]++;
    me->packed_slab = block.slab;
}

static void work_on(Patch *patch, const MatmulArgs *args, Workspace *w)
{
    Worker me = {args, w, patch, .packed_slab = -1};

    me.next = take_block(&me);
    pack_at_once(packing_of_next(&me));
    while (me.next.depth.count > 0) {
        me.block = me.next;
        me.turn = !me.turn;
        multiply_block(&me);
    }
}

/* A patch that is begun has its sums. More threads than bands would only wait for each other's slabs. */
static bool takes_help(Patch *patch)
{
    return patch->taken > 0 && patch->taken < patch->slabs * patch->bands && ++patch->helpers < patch->bands;
}

typedef struct {
    int64_t down, across;
} Grid;

/* Large square patches need the least packing, but every thread should get as many. */
static Grid grid_for(int64_t m, int64_t n, int threads)
{
    Grid grid = {parts_of(m, PATCH_ROWS), parts_of(n, PATCH_BANDS * BAND)};

    while (grid.down * grid.across % threads != 0 && grid.down * grid.across < 2 * threads &&
           MAX(m / grid.down, n / grid.across) >= BAND)
        *(m / grid.down > n / grid.across ? &grid.down : &grid.across) += 1;
    return grid;
}

static Patch patch_at(const MatmulArgs *args, Grid grid, int64_t number)
{
    Range columns = cut((Range){0, (int)args->c.columns}, TILE_COLUMNS, number / grid.down, grid.across);

    return (Patch){cut((Range){0, (int)args->c.rows}, TILE_ROWS, number % grid.down, grid.down), columns,
                   (int)parts_of(words_for(&args->a, depth_of(args).count), SLAB), (int)parts_of(columns.count, BAND)};
}

void FOR_ISA(packed_matmul)(Device *device, const MatmulArgs *args)
{
    int threads = omp_get_max_threads();
    Grid grid = grid_for(args->c.rows, args->c.columns, threads);
    int64_t count = grid.down * grid.across;
    Workspace *workspaces =
        cpu_scratch((CpuContext *)device, threads * sizeof(Workspace) + round_up(count, 1024) * sizeof(Patch));

    if (!workspaces)
        return;

    Patch *patches = (Patch *)(workspaces + threads);
    for (int64_t i = 0; i < count; i++)
        patches[i] = patch_at(args, grid, i);
#pragma omp parallel if (count > 1)
    {
        Workspace *w = workspaces + omp_get_thread_num();

#pragma omp for schedule(monotonic : dynamic) nowait
        for (int64_t i = 0; i < count; i++) {
            patches[i].sums = w->sums;
            work_on(&patches[i], args, w);
        }
        for (int64_t i = 0; i < count; i++)
            if (takes_help(&patches[i]))
                work_on(&patches[i], args, w);
    }
}
