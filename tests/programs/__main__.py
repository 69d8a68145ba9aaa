"""Run random programs for as long as you like: python -m tests.programs --count 20000 --seed 0"""

import argparse
import faulthandler
import sys
import time
import traceback

from tests.programs.checks import check, engines_for, numbered


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="the first program's number")
    parser.add_argument("--engines", type=int, default=2, help="compiled forms of each, up to 12")
    options = parser.parse_args()
    faulthandler.enable()
    failed, slopes = [], 0
    for seed in range(options.seed, options.seed + options.count):
        print(f"program {seed}", end="\r", file=sys.stderr)  # so that a crash leaves its number
        program = numbered(seed)
        try:
            slopes += check(program, engines_for(seed, options.engines))
        except Exception:
            failed.append(seed)
            print(f"program {seed}\n{program}\n{traceback.format_exc(-3)}", flush=True)
    print(
        f"{options.count} programs, {slopes} derivatives held against finite differences, "
        f"{time.process_time():.0f} s of CPU, {len(failed)} disagreements {failed or ''}"
    )
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
