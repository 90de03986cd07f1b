"""Accuracy of each set of descriptors on the One-hundred plant species leaves set.

Needs images.zip and labels.csv (file, species, family) in $LEAFSCAPE_DATA/leaves/kew100. The leaves
are by Cope, Beghin, Remagnino and Barman (doi:10.24432/C5RG76); the families are model-labelled.
"""

import json
import tempfile

import pandas as pd

import leafscape
from leafscape.engine.clusters.launch import Cluster
from leafscape.io.public import data_folder

if __name__ == "__main__":
    kew, scores = data_folder() / "leaves/kew100", []
    files = {"leaves": kew / "images.zip", "labels": kew / "labels.csv"}
    with Cluster("local") as cluster, tempfile.TemporaryDirectory() as folder:
        for classes in ({"label": "species"}, {"label": "family", "group": "species"}):
            job = leafscape.run("leaf_shapes", folder, cluster.client(), **files, **classes)
            scores.append(pd.read_csv(job / "classes/scores.csv").query("metric == 'accuracy'"))
    table = pd.concat(scores).pivot(index="model", columns=["target", "split"], values="value")
    print(table.round(4).to_string())
    print(json.dumps(table["species", "leave_one_out"].to_dict()))
