"""The leaf_shapes job on a simulated library of the paper's size, from files to permuted LDA.

    python benchmarks/leaf_library.py [--leaves 182707] [--families 141] [--folder DIR]

Simulating the files is not timed. The folder needs 4 GB.
"""

import argparse
import json
import tempfile
from pathlib import Path

import pandas as pd
from metering import metered

import leafscape


def measure(library, output):
    settings = [f"leaves={library}/leaves", f"labels={library}/labels.csv"]
    settings += ["label=family", "clade=clade"]
    used = metered("run", "leaf_shapes", "--output", output, *(f"--set={s}" for s in settings))
    tests = pd.read_csv(output / "classes" / "permutations.csv", index_col="model")
    return used | {
        "components": int(tests["descriptors"]["persistent_homology"]),
        "accuracy": tests["accuracy"].round(4).to_dict(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--leaves", type=int, default=182_707)
    parser.add_argument("--families", type=int, default=141)
    parser.add_argument("--folder", help="keep the files here; by default they are deleted")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(arguments.folder or temporary)
        sizes = {"leaves": arguments.leaves, "families": arguments.families}
        library = leafscape.run_step(
            "simulate_leaves", folder / "library", species=10, imbalance=1, **sizes
        )
        print(json.dumps({**sizes, **measure(library, folder / "results")}))


if __name__ == "__main__":
    main()
