"""python -m benchmarks.verify_study [--seed N] [--misses] [accuracy | held-out | cost]"""

import argparse

from benchmarks.verify_study import cost, held_out, models, more_models, planting, study


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["accuracy", "held-out", "cost"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--mistakes", type=int, default=2000)
    parser.add_argument("--misses", action="store_true", help="print each case that went wrong")
    options = parser.parse_args()
    sets = {
        "accuracy": (models.MODELS + more_models.MODELS, planting.WRAPPERS + more_models.WRAPPERS),
        "held-out": (held_out.MODELS, held_out.WRAPPERS),
    }
    for part, (chosen, wrappers) in sets.items():
        if options.part in (None, part):
            print(f"{part}: {len(chosen)} models, seed {options.seed}")
            cases = study.run(
                chosen, wrappers, options.mistakes, options.mistakes // 4, options.seed
            )
            for name, (counted, total) in study.tally(shown(cases, options.misses)).items():
                print(f"  {name:38}{counted:5} of {total:<5} {counted / total:7.2%}")
    if options.part in (None, "cost"):
        print("cost, in float64 forward and backward passes")
        for name, passes in cost.measure().items():
            print(f"  {name:38}{passes:5.0f}")


def shown(cases, misses):
    for case in cases:
        if misses and study.is_miss(case):
            print(f"\n{case.model}, {case.setting}, {case.edit}\n{case.report}")
        yield case


if __name__ == "__main__":
    main()
