"""Run many random programs on all cores: `python -m tests.helpers.programs 2000`."""

import argparse
import json
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import copyplan
from tests.helpers.paths import POLICIES
from tests.helpers.programs.census import census
from tests.helpers.programs.generate import program
from tests.helpers.programs.runner import faults, joined, packs, parse_seeds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=parse_seeds, help="COUNT or FIRST:STOP")
    parser.add_argument("--target", choices=["sim", "cuda"], default="sim")
    parser.add_argument("--policy", choices=POLICIES, help="by default both")
    parser.add_argument("--options", type=json.loads, default={}, help="more options of compile, as JSON")
    parser.add_argument("--jobs", type=int, help="by default one for each core")
    parser.add_argument("--save", metavar="FILE", help="write the graph of these seeds, and run nothing")
    parser.add_argument("--census", action="store_true", help="count the optimisations, and run nothing")
    given = parser.parse_args()
    if given.save:
        copyplan.save(joined([program(seed) for seed in given.seeds]), given.save)
        return 0
    if given.census:
        print(*(f"{kind}: {count}" for kind, count in sorted(census(given.seeds).items())), sep="\n")
        return 0
    policies, start, found = [given.policy] if given.policy else POLICIES, time.monotonic(), 0
    with ProcessPoolExecutor(given.jobs, multiprocessing.get_context("spawn")) as pool:
        jobs = [
            (
                f"{policy}, seeds {seeds.start}:{seeds.stop}",
                policy,
                pool.submit(faults, seeds, policy=policy, target=given.target, **given.options),
            )
            for policy in policies
            for seeds in packs(given.seeds)
        ]
        for label, policy, job in jobs:
            error = job.exception()
            for line in [f"{label}: {error!r}"] if error else [f"{policy}, {each}" for each in job.result()]:
                found += 1
                print(line, flush=True)
    seconds = time.monotonic() - start
    print(f"{len(given.seeds)} programs under {' and '.join(policies)}: {found} faults in {seconds:.0f} s")
    return int(found > 0)


if __name__ == "__main__":
    raise SystemExit(main())
