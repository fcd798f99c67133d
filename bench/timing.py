"""Times contenders in turn, so that a noisy machine treats them alike."""

import math
import time

#: Threaded libraries spin for a while after a call, and would slow whoever comes next.
SETTLE_SECONDS = 0.15
MOST_REPEATS = 50


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def interleaved(calls, rounds=3, budget=0.25, settle=None):
    """The best time of each call. In a round, each is repeated for about `budget` seconds.

    One that takes over a second, and three times as long as the fastest, gets only two rounds.
    """
    best = dict.fromkeys(calls, math.inf)
    for done in range(rounds):
        for name, call in calls.items():
            if done > 1 and best[name] > max(3 * min(best.values()), 4 * budget):
                continue
            time.sleep(SETTLE_SECONDS if settle is None else settle)
            times = [seconds(call)]
            while sum(times) < budget and len(times) < MOST_REPEATS:
                times.append(seconds(call))
            best[name] = min(best[name], *times)
    return best


def geometric_mean(values):
    values = list(values)
    return math.exp(sum(map(math.log, values)) / len(values))
