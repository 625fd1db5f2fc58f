// A timer that ends the session. It is the kernel's, because PostgreSQL cancels all of its own
// timeouts at any error, even one that a savepoint catches.

#include "postgres.h"

#include <signal.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "miscadmin.h"

#define GRACE_SECONDS 2

static timer_t timer;
static bool is_created;
static const char *volatile setting;
static volatile sig_atomic_t has_expired;
static emit_log_hook_type next_hook;

// The first member of Port, whose header would need those of Kerberos and OpenSSL.
static pgsocket client_socket(void) { return *(pgsocket *)MyProcPort; }

static void expire(int number pg_attribute_unused()) {
    int saved_errno = errno;

    // A backend that is stuck sending an error to a client that does not read heeds no signal.
    if (has_expired && MyProcPort != NULL)
        shutdown(client_socket(), SHUT_RDWR);
    has_expired = true;
    kill(getpid(), SIGTERM);
    errno = saved_errno;
}

// Without this, both sides would be told that an administrator had ended the session.
static void explain(ErrorData *report) {
    if (has_expired && report->elevel == FATAL && report->sqlerrcode == ERRCODE_ADMIN_SHUTDOWN) {
        report->sqlerrcode = ERRCODE_QUERY_CANCELED;
        report->message = psprintf("terminating connection due to %s", setting);
    }
    if (next_hook != NULL)
        next_hook(report);
}

bool psi_create_timer(void) {
    struct sigaction action = {.sa_handler = expire, .sa_flags = SA_RESTART};
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGRTMIN};

    if (is_created)
        return true;
    if (sigaction(SIGRTMIN, &action, NULL) != 0 ||
        timer_create(CLOCK_MONOTONIC, &event, &timer) != 0)
        return false;
    next_hook = emit_log_hook;
    emit_log_hook = explain;
    is_created = true;
    return true;
}

// `name` is static. Zero milliseconds stop the timer, unless it has already expired.
void psi_set_timer(uint32 milliseconds, const char *name) {
    struct itimerspec when = {
        .it_value = {.tv_sec = milliseconds / 1000, .tv_nsec = milliseconds % 1000 * 1000000L},
        .it_interval = {.tv_sec = GRACE_SECONDS},
    };

    if (!is_created || has_expired)
        return;
    if (name != NULL)
        setting = name;
    timer_settime(timer, 0, &when, NULL);
}
