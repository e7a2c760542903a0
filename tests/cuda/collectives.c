/* A gang of three processes over NCCL, or its stand-in, on one GPU. */
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "syncset/base/files.h"
#include "tests/unit/trainer/support/trial.h"
#include "trainer/comm/collectives.h"
#include "trainer/device/loader/cuda_loader.h"

#define RANKS 3
#define VICTIM 2
/* Small, so that sums take several pieces. */
#define INBOX_ELEMENTS 768

typedef struct {
    int rank;
    Device *gpu;
    Collectives *peers;
    int must_halt;
} Member;

typedef struct {
    const char *name, *env;
    void (*live)(Member *);
    const char *failure; /* a pattern for the message of ranks that wait in vain */
} Case;

static const Case *the_case;

static bool must_halt(const void *member)
{
    return g_atomic_int_get(&((const Member *)member)->must_halt);
}

static GError *outcome_of(const Member *m)
{
    GError *error = NULL;

    while (m->peers->wait(m->peers, 1000, &error) == COLLECTIVES_BUSY)
        continue;
    return error;
}

static void wait_for_peers(const Member *m)
{
    g_autoptr(GError) error = outcome_of(m);

    g_assert_no_error(error);
}

static void leave(Member *m)
{
    m->peers->leave(m->peers);
    wait_for_peers(m);
    m->peers->close(m->peers);
    device_close(m->gpu);
}

static float term(int rank, int64_t i)
{
    return (float)(random_bits(rank, i) >> 8) / 7;
}

static float *terms_on_gpu(const Member *m, int64_t count)
{
    g_autofree float *values = g_new(float, count);
    float *memory = m->gpu->allocate(m->gpu, count * sizeof(float), NULL);

    for (int64_t i = 0; i < count; i++)
        values[i] = term(m->rank, i);
    m->gpu->upload(m->gpu, memory, values, count * sizeof(float));
    return memory;
}

/* As a pass does, with no wait on the host in between. */
static float *read_after_peers(const Member *m, const float *memory, int64_t count)
{
    float *values = g_new(float, count);

    stream_follow(m->gpu->streams, STREAM_COMPUTE, STREAM_PEERS);
    m->gpu->download(m->gpu, values, memory, count * sizeof(float));
    return values;
}

static void assert_is_sum(float value, int64_t i)
{
    float expected = term(0, i) + term(1, i) + term(2, i);

    if (g_getenv("SPIN_NCCL_SUMS"))
        g_assert_cmpfloat_with_epsilon(value, expected, 2e-7F * expected);
    else
        g_assert_cmpfloat(value, ==, expected);
}

static void check_sum(const Member *m, int64_t count)
{
    float *memory = terms_on_gpu(m, count);

    m->peers->all_reduce(m->peers, memory, count);

    g_autofree float *sums = read_after_peers(m, memory, count);
    wait_for_peers(m);
    for (int64_t i = 0; i < count; i++)
        assert_is_sum(sums[i], i);
}

/* One array leaves a rank's shard empty, one has equal shards, and one takes several pieces. The last is cut in blocks,
 * so that the last rank has the least. */
static void check_shards(const Member *m)
{
    enum {
        ELEMENTS = 2 + 300 + 1501 + 1203
    };
    float *memory = terms_on_gpu(m, ELEMENTS);
    const ShardedArray arrays[] = {{memory, 2, sizeof(float)},
                                   {memory + 2, 300, sizeof(float)},
                                   {memory + 302, 1501, sizeof(float)},
                                   {memory + 1803, 1203, sizeof(float), 600}};

    m->peers->reduce_scatter(m->peers, arrays, G_N_ELEMENTS(arrays));
    m->peers->all_gather(m->peers, arrays, G_N_ELEMENTS(arrays));

    g_autofree float *sums = read_after_peers(m, memory, ELEMENTS);
    wait_for_peers(m);
    for (int64_t i = 0; i < ELEMENTS; i++)
        assert_is_sum(sums[i], i);
}

static void check_all_reduce_on_host(const Member *m)
{
    double values[RANKS][2] = {{1, 1}, {1e16, 2}, {-1e16, 4}}, *own = values[m->rank];

    m->peers->all_reduce_on_host(m->peers, own, 2);
    wait_for_peers(m);
    g_assert_cmpfloat(own[0], ==, 0);
    g_assert_cmpfloat(own[1], ==, 7);
}

static void sum_everything(Member *m)
{
    check_sum(m, 1);
    check_sum(m, 999);
    check_sum(m, 2000);
    check_shards(m);
    check_all_reduce_on_host(m);
    leave(m);
}

static void expect_failure(Member *m)
{
    g_autoptr(GError) error = outcome_of(m);

    g_assert_nonnull(error);
    if (!g_regex_match_simple(the_case->failure, error->message, 0, 0))
        g_assert_cmpstr(error->message, ==, the_case->failure);
    m->peers->abandon(m->peers);
}

/* The host is then inside the driver, where it cannot look for itself. */
static void sum_in_vain(Member *m)
{
    float *memory = terms_on_gpu(m, 1000);

    m->peers->all_reduce(m->peers, memory, 1000);
    g_free(read_after_peers(m, memory, 1000));
    expect_failure(m);
    g_assert_true(m->gpu->check(m->gpu, NULL));
}

static void lose_a_peer(Member *m)
{
    /* The victim's death may already fail its peers' first sum. */
    if (m->rank == VICTIM) {
        check_sum(m, 1000);
        raise(SIGKILL);
    }
    m->peers->all_reduce(m->peers, terms_on_gpu(m, 1000), 1000);
    sum_in_vain(m);
}

/* It stays connected, and never takes part. */
static void await_the_end(Member *m)
{
    while (m->peers->wait(m->peers, 0, NULL) != COLLECTIVES_FAILED)
        g_usleep(1000);
}

static void stall(Member *m)
{
    (m->rank == VICTIM ? await_the_end : sum_in_vain)(m);
}

static void *order_halt(void *member)
{
    g_usleep(20000);
    g_atomic_int_set(&((Member *)member)->must_halt, true);
    return NULL;
}

static void stall_until_halted(Member *m)
{
    if (m->rank == 0) {
        wait_for_peers(m);
        g_thread_unref(g_thread_new("supervisor", order_halt, m));
    }
    stall(m);
}

/* No restart mends that, so it must not pass for a lost peer. */
static void run_out_of_shared_memory(Member *m)
{
    if (m->rank != 0) {
        await_the_end(m);
        return;
    }
    m->peers->all_reduce(m->peers, terms_on_gpu(m, 1000), 1000);

    g_autoptr(GError) error = outcome_of(m);
    g_assert_error(error, SPIN_ERROR, SPIN_ERROR_INPUT);
    expect_failure(m);
}

#define LOST "connection to rank . is lost"
static const Case cases[] = {
    {"sums/in-rank-order", "", sum_everything},
    {"sums/native", "SPIN_NCCL_SUMS=native", sum_everything},
    {"failures/killed-peer", "", lose_a_peer, LOST "|NCCL: "},
    {"failures/killed-peer-reported", "SPIN_EMULATED_NCCL=observant", lose_a_peer, LOST "|NCCL: "},
    {"failures/order-to-halt", "", stall_until_halted, LOST "|the gang is broken"},
    /* A busy machine may miss the same deadline for connecting. */
    {"failures/deadline", "SPIN_NCCL_TIMEOUT=0.3s", stall, LOST "|has not ended in 0.3 s|did not connect"},
    {"emulated/full-dev-shm", "SPIN_EMULATED_NCCL=cramped", run_out_of_shared_memory, "larger /dev/shm"},
    {"emulated/no-connection", "SPIN_NCCL_TIMEOUT=0.05s SPIN_EMULATED_NCCL=unconnectable", expect_failure,
     LOST "|did not connect"},
};

G_GNUC_NORETURN static void be_rank(int rank, int port)
{
    static Member m;
    g_autoptr(GError) error = NULL;
    g_autofree char *host = g_strdup_printf("rank-%d", rank);

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    alarm(100);
    g_setenv("NCCL_HOSTID", host, true);
    g_setenv("NCCL_SOCKET_IFNAME", "=lo", true);
    for (char **setting = g_strsplit(the_case->env, " ", -1); *setting; setting++)
        putenv(*setting);
    m = (Member){rank, cuda_device_open(1, &error)};
    g_assert_no_error(error);

    Communicator *communicator = cuda_communicator_open(m.gpu, &error);
    g_assert_no_error(error);
    m.peers = collectives_nccl(&(ProcessGroup){rank, RANKS, "127.0.0.1", port, "test", must_halt, &m}, m.gpu,
                               communicator, INBOX_ELEMENTS, &error);
    g_assert_no_error(error);
    the_case->live(&m);
    _exit(0);
}

static void test_case(const void *data)
{
    int port, status = 0;
    G_GNUC_UNUSED g_auto(Fd) reservation = reserve_port(&port);
    pid_t pids[RANKS];

    the_case = data;
    fflush(NULL);
    for (int rank = 0; rank < RANKS; rank++)
        if ((pids[rank] = fork()) == 0)
            be_rank(rank, port);
    for (int rank = 0; rank < RANKS; rank++) {
        g_assert_no_errno(waitpid(pids[rank], &status, 0));
        g_assert_cmpint(status, ==, rank == VICTIM && the_case->live == lose_a_peer ? SIGKILL : 0);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *path = g_strconcat("/collectives/", cases[i].name, NULL);

        g_test_add_data_func(path, &cases[i], test_case);
    }
    return g_test_run();
}
