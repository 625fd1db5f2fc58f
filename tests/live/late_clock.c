/* Preloaded into a test's own server, it puts PostgreSQL's clock eight hours ahead. */

#include <sys/time.h>
#include <time.h>

int gettimeofday(struct timeval *restrict value, void *restrict zone) {
    struct timespec now;

    (void)zone;
    clock_gettime(CLOCK_REALTIME, &now);
    value->tv_sec = now.tv_sec + 8 * 3600;
    value->tv_usec = now.tv_nsec / 1000;
    return 0;
}
