// The threads that share a pass. They need no OpenMP compiler.
//
// Where the process has an OpenMP runtime, as torch gives it on Linux, its threads are borrowed:
// they spin for milliseconds after each torch operation, and would fight ours for the cores.
// Elsewhere we start our own.
//
// A team goes at the pace of a member that has lost its core. So each member reports how long it
// was kept from running, and a team that keeps waiting is made smaller for a while.
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <time.h>

#define SPINS 20000                    // Before a waiting thread offers its core to others.
#define LINGER_NS 500000               // Our own threads wait this long for work, then sleep.
#define WAKING_NS 200000               // A member may be this late without blame.
#define PATIENCE_NS 8000000            // Waiting beyond a quarter of the time, before a cut.
#define SHORTEST_CUT_NS 25000000       // A cut lasts this long,
#define LONGEST_CUT_NS 1600000000      // or up to this long if the last ones did not suffice.
#define RELAPSE_NS 250000000           // A cut did not suffice if another follows so soon.
#define LARGEST_TEAM 256
#define HELPED 3  // A member that has finished its share helps with those of so many others.

typedef struct Team Team;
typedef void Task(const void *job, Team *team, int id);
typedef void Parallel(void (*member)(void *), void *team, unsigned size, unsigned flags);

struct Team {
    Task *task;
    const void *job;
    int size;
    int64_t began_ns;
    int (*borrowed_id)(void), (*borrowed_size)(void);
    _Alignas(64) atomic_int arrived;
    _Alignas(64) atomic_int phase;
    _Alignas(64) atomic_llong absent_ns, longest_absent_ns;
    struct {
        _Alignas(64) atomic_long taken[2];  // Items of a member's share, in even and odd phases.
    } shares[LARGEST_TEAM];
};

typedef struct {
    pthread_mutex_t in_use;  // Held by the caller whose team is at work.
    Parallel *parallel;      // The OpenMP runtime's three functions, or null.
    int (*borrowed_id)(void), (*borrowed_size)(void);

    int cut_size;  // The largest team until `cut_until_ns`.
    int64_t cut_ns, cut_until_ns;
    atomic_llong debt_ns;  // Recent waiting that working well has not yet made up for.

    pthread_mutex_t sleep;
    pthread_cond_t wake;
    int started;
    Team *team;
    atomic_int named;              // Our own threads number themselves from 1.
    _Alignas(64) atomic_llong call;  // A serial number above 32 bits, and the team's size below.
    _Alignas(64) atomic_int working;
} Pool;

#define NEW_POOL \
    {.in_use = PTHREAD_MUTEX_INITIALIZER, .sleep = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER}

static Pool own_pool = NEW_POOL, *pool = &own_pool;

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
static int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }

static int64_t clock_ns(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * (int64_t)1000000000 + time.tv_nsec;
}

// Phases last microseconds, so threads spin; they yield if their partner has lost its core.
static void meet(Team *team, int id, int size) {
    int phase = atomic_load(&team->phase);
    atomic_store_explicit(&team->shares[id].taken[(phase + 1) % 2], 0, memory_order_relaxed);
    if (atomic_fetch_add(&team->arrived, 1) == size - 1) {
        atomic_store(&team->arrived, 0);
        atomic_store(&team->phase, phase + 1);
        return;
    }
    for (int64_t spins = 0; atomic_load(&team->phase) == phase; spins++)
        if (spins > SPINS) sched_yield();
}

// The next of a phase's `count` items, or -1. Each member has a share that it reads as one stream.
// It then helps its neighbours, since cores that share their hardware with others differ in speed.
static int64_t next_item(Team *team, int id, int size, int64_t count) {
    const int phase = atomic_load(&team->phase);
    for (int helped = 0; helped < least(size, 1 + HELPED); helped++) {
        const int owner = (id + helped) % size;
        const int64_t item = count * owner / size + atomic_fetch_add(&team->shares[owner].taken[phase % 2], 1);
        if (item < count * (owner + 1) / size) return item;
    }
    return -1;
}

static void take_part(Team *team, int id) {
    const int64_t before_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    team->task(team->job, team, id);
    const int64_t ran_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) - before_ns;
    const int64_t absent_ns = clock_ns(CLOCK_MONOTONIC) - team->began_ns - ran_ns - WAKING_NS;
    if (absent_ns <= 0) return;
    atomic_fetch_add(&team->absent_ns, absent_ns);
    long long longest = 0;
    while (longest < absent_ns && !atomic_compare_exchange_weak(&team->longest_absent_ns, &longest, absent_ns)) {}
}

static void borrowed_member(void *shared) {
    Team *team = shared;
    // A runtime may grant fewer threads than were asked for. Then nobody starts.
    const int granted = team->borrowed_size();
    if (granted == team->size) take_part(team, team->borrowed_id());
    else atomic_store(&team->phase, -granted);
}

static void *own_member(void *shared) {
    Pool *p = shared;
    const int id = atomic_fetch_add(&p->named, 1) + 1;
    // No call before this thread was started had room for it, so it may read any of them.
    for (long long seen = 0;;) {
        const int64_t until_ns = clock_ns(CLOCK_MONOTONIC) + (id < (int32_t)seen ? LINGER_NS : 0);
        while (atomic_load(&p->call) == seen && clock_ns(CLOCK_MONOTONIC) < until_ns) sched_yield();
        if (atomic_load(&p->call) == seen) {
            pthread_mutex_lock(&p->sleep);
            while (atomic_load(&p->call) == seen) pthread_cond_wait(&p->wake, &p->sleep);
            pthread_mutex_unlock(&p->sleep);
        }
        seen = atomic_load(&p->call);
        if (id >= (int32_t)seen) continue;
        take_part(p->team, id);
        atomic_fetch_sub(&p->working, 1);
    }
    return 0;
}

static void run_on_own_threads(Team *team) {
    for (pthread_t thread; pool->started < team->size - 1; pool->started++) {
        if (pthread_create(&thread, 0, own_member, pool)) break;
        pthread_detach(thread);
    }
    team->size = least(team->size, pool->started + 1);
    pool->team = team;
    atomic_store(&pool->working, team->size - 1);
    pthread_mutex_lock(&pool->sleep);
    const uint64_t serial = ((uint64_t)atomic_load(&pool->call) >> 32) + 1;
    atomic_store(&pool->call, serial << 32 | team->size);
    pthread_cond_broadcast(&pool->wake);
    pthread_mutex_unlock(&pool->sleep);
    take_part(team, 0);
    for (int64_t spins = 0; atomic_load(&pool->working); spins++)
        if (spins > SPINS) sched_yield();
}

static void run_on_borrowed_threads(Team *team) {
    team->borrowed_id = pool->borrowed_id;
    team->borrowed_size = pool->borrowed_size;
    for (;;) {
        pool->parallel(borrowed_member, team, team->size, 0);
        if (team->phase >= 0) return;
        team->size = -atomic_exchange(&team->phase, 0);
    }
}

// Cut the team by the cores that it lacked, once it has waited for long enough to be sure.
static void review(const Team *team, int64_t now_ns) {
    const int64_t took_ns = most(now_ns - team->began_ns, 1);
    pool->debt_ns = most(0, pool->debt_ns + team->longest_absent_ns - took_ns / 4);
    if (pool->debt_ns < PATIENCE_NS) return;
    if (team->began_ns > pool->cut_until_ns + RELAPSE_NS) pool->cut_ns = SHORTEST_CUT_NS;
    else if (team->began_ns > pool->cut_until_ns) pool->cut_ns = least(4 * pool->cut_ns, LONGEST_CUT_NS);
    pool->cut_size = most(1, team->size - most(1, (team->absent_ns + took_ns / 2) / took_ns));
    pool->cut_until_ns = now_ns + most(pool->cut_ns, took_ns);
    pool->debt_ns = PATIENCE_NS / 2;
}

// If so, tasks should be short: the size changes only between them.
static int team_in_doubt(void) { return pool->debt_ns > 0; }

// Run `task` once on each member of a team of `threads` or fewer, and wait for all of them.
static void together(Task *task, const void *job, int64_t threads) {
    Team team = {.task = task, .job = job, .size = 1};
    if (threads < 2 || pthread_mutex_trylock(&pool->in_use)) {
        task(job, &team, 0);
        return;
    }
    team.began_ns = clock_ns(CLOCK_MONOTONIC);
    team.size = least(threads, team.began_ns < pool->cut_until_ns ? pool->cut_size : LARGEST_TEAM);
    if (team.size == 1) {
        task(job, &team, 0);
    } else {
        if (pool->parallel) run_on_borrowed_threads(&team);
        else run_on_own_threads(&team);
        review(&team, clock_ns(CLOCK_MONOTONIC));
    }
    pthread_mutex_unlock(&pool->in_use);
}

// A forked child has none of its parent's threads.
static void forget_threads(void) { own_pool = (Pool)NEW_POOL; }

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(0, 0, forget_threads); }

void borrow_threads(Parallel *parallel, int (*id)(void), int (*size)(void)) {
    pool->parallel = parallel;
    pool->borrowed_id = id;
    pool->borrowed_size = size;
}

// Libraries that are built from this file share one pool.
Pool *thread_pool(void) { return pool; }
void use_thread_pool(Pool *other) { pool = other; }
