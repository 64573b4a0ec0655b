"""What a larger pool of partners costs: python benchmarks/pool.py [PRESET [KEY=VALUE ...]]"""

import sys
import tempfile
from statistics import median

from processes import HERE, ratio
from turns import Contestant, race

import covey

SIZES = (1, 16)

if __name__ == "__main__":
    preset, *overrides = sys.argv[1:] or ["ppo/cee-small"]
    with tempfile.TemporaryDirectory() as folder:
        covey.train(preset, overrides, out=folder, seeds=1, total_steps=1)
        command = [sys.executable, HERE / "time_covey.py", preset, *overrides, "seeds=1"]
        pools = [f"algo.pool.members=[{','.join([folder] * size)}]" for size in SIZES]
        both = [Contestant([*command, pool, "total_steps=1e9"]) for pool in pools]
        rates = race(both)
        print("| Pool | Steps/s | × time | Compile, s |\n|---|---|---|---|")
        for size, contestant, rate in zip(SIZES, both, rates, strict=True):
            time_taken = ratio(rates[0], rate)
            seconds = contestant.compile_seconds
            print(f"| {size} | {median(rate):,.0f} | {time_taken} | {seconds:.0f} |")
            contestant.finish()
