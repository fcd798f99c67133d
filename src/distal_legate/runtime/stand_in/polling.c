/* Preloaded into each rank, so that Realm's network poller gives way to threads with work.
 *
 * The poller calls epoll_wait with no timeout in an endless loop, and no flag makes it block. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <sched.h>
#include <string.h>
#include <sys/epoll.h>
#include <time.h>

/* After this many polls that found nothing, about a millisecond, it sleeps between them. */
enum { EAGER_POLLS = 1000 };
static const struct timespec PAUSE = {0, 50000};

static int is_realm(void *caller)
{
    static __thread void *realm, *other;
    Dl_info place;
    if (caller != realm && caller != other) {
        if (dladdr(caller, &place) && strstr(place.dli_fname, "librealm"))
            realm = caller;
        else
            other = caller;
    }
    return caller == realm;
}

int epoll_wait(int set, struct epoll_event *events, int most, int timeout)
{
    static __thread int idle;
    int count = epoll_pwait(set, events, most, timeout, NULL);
    if (count > 0) {
        idle = 0;
    } else if (count == 0 && timeout == 0 && is_realm(__builtin_return_address(0))) {
        if (idle < EAGER_POLLS) {
            idle++;
            sched_yield();
        } else {
            nanosleep(&PAUSE, NULL);
        }
    }
    return count;
}
