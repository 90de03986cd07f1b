"""Parameter files for the members of an ensemble, beside the cost of drawing those members.

The maps are the default ones, and the parameter file is CLM5's own. Each figure is of a whole
command. Memory is that of the export, for a fifth of the members and for all of them. All run in
one process, so that the two are alike whether or not the work would repay starting workers.
"""

import argparse
import json
import tempfile
from pathlib import Path

from metering import metered

PARAMETERS = "public:land_models/ctsm/clm5_params.c200717.nc"
MAPS = """
title: Maps without their validation
parameters: {seed: 0, resolution: 0.5}
steps:
  covariates: {kind: covariates, resolution: "${resolution}"}
  sites: {kind: sites, covariates: "${steps.covariates}"}
  fit: {kind: trait_fit, sites: "${steps.sites}"}
  maps: {kind: trait_maps, fit: "${steps.fit}", covariates: "${steps.covariates}"}
"""


def run(job, output, **parameters):
    settings = (f"--set={name}={value}" for name, value in parameters.items())
    return metered("run", job, "--output", output, "--cluster", "threads", *settings)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--members", type=int, default=100)
    parser.add_argument("--resolution", type=float, default=0.5)
    options = parser.parse_args()
    drawing, exports = {}, {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "maps.yaml").write_text(MAPS)
        run(folder / "maps.yaml", maps := folder / "maps", resolution=options.resolution)
        for members in (options.members // 5, options.members):
            ensemble, export = folder / f"ensemble{members}", folder / f"export{members}"
            drawing[members] = run("map_ensemble", ensemble, maps=maps, members=members)
            given = {"maps": maps, "ensemble": ensemble, "parameters": PARAMETERS}
            exports[members] = run("land_model_export", export, land_model="ctsm", **given)
            assert len(list(export.glob("export/members/*.nc"))) == members
    drawn, exported = drawing[options.members], exports[options.members]
    result = {
        "members": options.members,
        "resolution": options.resolution,
        "drawing": drawn,
        "export": exported,
        "share_of_wall_time": round(exported["wall_seconds"] / drawn["wall_seconds"], 3),
        "share_of_cpu_time": round(exported["cpu_seconds"] / drawn["cpu_seconds"], 3),
        "peak_gb_by_members": {members: each["peak_gb"] for members, each in exports.items()},
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
