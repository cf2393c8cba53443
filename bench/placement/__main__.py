"""Replay simulated days on 32 GPUs under each way of choosing a GPU.

    python bench/placement [--seeds N...] [--only-limit]

Exit status 0 means the targets hold.
"""

import argparse
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor

import policies
from gpuroom_policy import Gpuroom
from replay import CAUSES, replay
from workload import GPUS, day

LIMITED = "gpuroom with --limit --retry 2"
# Jobs that finished with the queue of commit fa81018, which had no --limit or --retry. Its own bench gives these.
FINISHED_BEFORE = {1: 717, 2: 718, 3: 749, 4: 732, 5: 802}
RUNS = {
    LIMITED: lambda seed: replay(Gpuroom(), day(seed), limit_and_retry=True),
    "gpuroom": lambda seed: replay(Gpuroom(), day(seed)),
    "most free memory now": lambda seed: replay(policies.most_free_now, day(seed)),
    "first idle GPU": lambda seed: replay(policies.first_idle, day(seed)),
    "always gpu0": lambda seed: replay(policies.always_gpu0, day(seed)),
    "most free now, ties spread": lambda seed: replay(policies.most_free_ties_spread, day(seed)),
    "one job per GPU, locked": lambda seed: replay(policies.one_job_per_gpu, day(seed)),
    "gpuroom, leaks not asked for": lambda seed: replay(Gpuroom(), day(seed, unforeseen_leaks=True)),
    "--limit --retry 2, leaks not asked for": lambda seed: replay(
        Gpuroom(), day(seed, unforeseen_leaks=True), limit_and_retry=True
    ),
    "--limit --retry 2, 20% of jobs without gpuroom": lambda seed: replay(
        Gpuroom(), day(seed, outsiders=0.2), limit_and_retry=True
    ),
}


def run(name, seed):
    return RUNS[name](seed)


def print_heading(*headings):
    print(f"\n| {' | '.join(headings)} |\n|{' --- |' * len(headings)}")


def print_row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def compare_policies(pool, seed):
    """Returns whether the targets hold."""
    print(f"\nSimulated: {len(day(seed))} jobs in a day on {GPUS} GPUs, seed {seed}.")
    print_heading("Policy", "OOMs", *CAUSES, "Bystanders", "Finished", "Median wait", "Memory in use")
    results = dict(zip(RUNS, pool.map(run, RUNS, [seed] * len(RUNS)), strict=True))
    for name, result in results.items():
        ooms = (result.ooms.total(), *(result.ooms[cause] for cause in CAUSES))
        wait = f"{statistics.median(result.waits_s) / 60:.0f} min"
        print_row(name, *ooms, result.bystanders, result.finished, wait, f"{result.in_use:.0%}")

    ours = results["gpuroom"]
    avoidable = ours.ooms["collision"] + ours.ooms["peak seen"]
    oom_ratio = ours.ooms.total() / results["most free memory now"].ooms.total()
    use_ratio = ours.in_use / results["first idle GPU"].in_use
    print(f"\nOOMs from a collision or a peak already seen: {avoidable} (target 0)")
    print(f"OOMs beside most free memory now: {oom_ratio:.3f} x (target at most 0.1)")
    print(f"Memory in use beside first idle GPU: {use_ratio:.2f} x (target at least 1.3)")
    return avoidable == 0 and oom_ratio <= 0.1 and use_ratio >= 1.3


def compare_seeds(pool, seeds):
    """Returns whether the targets hold."""
    print(f"\nSimulated: {LIMITED}. The targets are no bystander, and 5% more finished jobs than before.")
    print_heading("Seed", "Bystanders", "Finished", "Before", "Gain", "Large jobs finished", "Their longest wait")
    holds = True
    for seed, result in zip(seeds, pool.map(run, [LIMITED] * len(seeds), seeds), strict=True):
        before = FINISHED_BEFORE.get(seed)
        gain = before and result.finished / before - 1
        compared = (before, f"{gain:+.1%}") if before else ("not measured", "-")
        longest = f"{result.longest_large_wait_s / 3600:.1f} h"
        print_row(seed, result.bystanders, result.finished, *compared, result.large_finished, longest)
        holds &= result.bystanders == 0 and (not before or gain >= 0.05)
    return holds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", "--seed", type=int, nargs="+", default=list(FINISHED_BEFORE))
    parser.add_argument("--only-limit", action="store_true", help="Do not compare the other policies.")
    arguments = parser.parse_args()
    with ProcessPoolExecutor() as pool:
        holds = compare_seeds(pool, arguments.seeds)
        holds &= arguments.only_limit or compare_policies(pool, arguments.seeds[0])
    return 0 if holds else 1


if __name__ == "__main__":
    sys.exit(main())
