"""Twin runs for as long as you like: `python -m tests.twins 2000`."""

import argparse
import time

from hypothesis import HealthCheck, seed, settings
from hypothesis.stateful import run_state_machine_as_test

from tests.twins.machine import COUNTS, Twins

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sequences", type=int, nargs="?", default=200)
parser.add_argument("--actions", type=int, default=12, help="in each sequence")
parser.add_argument("--seed", type=int, default=int(time.time()))

if __name__ == "__main__":
    options = parser.parse_args()
    print(f"seed {options.seed}", flush=True)
    limits = settings(
        max_examples=options.sequences,
        stateful_step_count=options.actions,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(options.seed)(Twins), settings=limits)
    print(
        f"{COUNTS['sequences']} sequences agree: {COUNTS['calls']} calls, "
        f"{COUNTS['traces']} traces, {time.process_time():.0f} s of CPU"
    )
