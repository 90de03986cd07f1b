"""How well records are checked and given PFTs, when the public records do not know them.

Each study of the catalogue is checked against a model trained on the others: as it is, in wrong
units, and with slips in its coordinates. Life forms are inferred for species that were withheld.
With --train, the model that leafscape ships is trained on the whole catalogue instead.
"""

import argparse
import json

import numpy as np
import pandas as pd

from leafscape.errors import InputError
from leafscape.maps.pfts import PAPER_SCHEME, UNKNOWN
from leafscape.maps.records import assembly, catalogue, merging, plausibility, species_tables
from leafscape.maps.records.ledger import Ledger
from leafscape.maps.records.life_forms import name_keys
from leafscape.maps.records.pft_assignment import candidates_of
from leafscape.maps.records.settings import TableSettings
from leafscape.maps.traits import BUILT_IN_TRAITS, Trait

TRAITS = list(BUILT_IN_TRAITS.values())
LEVELS = ("group", "region", "genus", "binomial")


def public_rows() -> pd.DataFrame:
    """The catalogue's located rows, herbs too, each with its PFT and its growth form."""
    settings, ledger = TableSettings(traits=list(BUILT_IN_TRAITS)), Ledger()
    tables = catalogue.read_catalogue(settings, ledger, checked=False)
    rows, _ = catalogue.apply_errata(merging.merge(tables), ledger)
    rows = rows[rows["lat"].notna()].reset_index(drop=True)
    papers = [table.source for table in tables if table.has_paper_labels]
    found = candidates_of(rows, PAPER_SCHEME, papers, [species_tables.read_public_species()])
    land = assembly.zone_raster("koppen")
    zone = land.at(*land.nearest(rows["lat"], rows["lon"], 20_100)[:2])[:, 0].astype(int)
    forms = [species.form.growth_form if species else "labelled" for species in found.species]
    return rows.assign(pft=found.in_zone(zone), growth_form=forms)


def variance_components(y: np.ndarray, codes: list[np.ndarray]) -> tuple[list, list, list, float]:
    """Crossed random effects by mean-field EM: each level's effects, their variances and spread."""
    effects = [np.zeros(code.max() + 1) for code in codes]
    doubts, spreads = [0 * effect for effect in effects], [0.05] * len(codes)
    residual, noise = y.copy(), 0.1
    for _ in range(60):
        for level, code in enumerate(codes):
            residual += effects[level][code]
            doubts[level] = 1 / (np.bincount(code) / noise + 1 / spreads[level])
            effects[level] = doubts[level] * np.bincount(code, residual) / noise
            spreads[level] = np.mean(effects[level] ** 2 + doubts[level])
            residual -= effects[level][code]
        noise = np.mean(residual**2) + sum(d[c].mean() for d, c in zip(doubts, codes, strict=True))
    return effects, doubts, spreads, noise


def trait_model(records: pd.DataFrame, trait: str) -> pd.DataFrame:
    """The mean and SD of a trait's log in a new record, at every level of knowledge."""
    own = records[records[trait].notna()]
    y = np.log(own[trait].to_numpy())
    codes = [pd.factorize(own[level])[0] for level in LEVELS]
    effects, doubts, spreads, noise = variance_components(y - y.mean(), codes)
    group, region, genus, species = (e[c] for e, c in zip(effects, codes, strict=True))
    mean, rest = y.mean() + group, noise + doubts[1][codes[1]]
    unnamed = rest + doubts[2][codes[2]] + doubts[3][codes[3]]
    levels = {
        "all": ("all", mean + genus + species, unnamed),
        "group": (own["group"], mean + genus + species, unnamed),
        "region": (own["region"], region, 0 * rest),
        "genus": (own["genus"], mean + genus, rest + spreads[3] + doubts[2][codes[2]]),
        "binomial": (own["binomial"], mean + genus + species, rest + doubts[3][codes[3]]),
    }
    parts = []
    for level, (name, centre, variance) in levels.items():
        groups = pd.DataFrame({"name": name, "mean": centre, "var": variance}).groupby("name")
        sd = np.sqrt(groups["var"].mean() + groups["mean"].var(ddof=0))
        part = pd.DataFrame({f"{trait}_mean": groups["mean"].mean(), f"{trait}_sd": sd})
        # One record is no more than its genus says, and a coefficient is not to repeat a datum.
        parts.append(part[groups.size() > 1] if level in ("genus", "binomial") else part)
    return pd.concat(parts)


def means_of(rows: pd.DataFrame) -> pd.DataFrame:
    """One record for each species at each site, with the names of its levels."""
    records = merging.average(merging.merge_copies(rows, TRAITS, Ledger())[0], TRAITS)
    genus, binomial = name_keys(records["species"])
    place = records["lat"].to_numpy(), records["lon"].to_numpy()
    regions = plausibility.cell_number(*place, plausibility.REGION_DEGREES)
    return records.assign(
        group=[f"PFT {pft + 1}" if pft != UNKNOWN else "other" for pft in records["pft"]],
        region=[f"region {number}" for number in regions],
        genus=genus,
        binomial=np.where(binomial == "", "unnamed " + records.index.astype(str), binomial),
        cell=plausibility.cell_number(*place, plausibility.RANGE_DEGREES),
    )


def train(records: pd.DataFrame) -> pd.DataFrame:
    """The table that ``plausibility.public_model`` reads."""
    ranges = []
    for level in ("genus", "binomial"):
        cells = records[[level, "cell"]].drop_duplicates().sort_values("cell")
        ranges.append((" " + cells["cell"].astype(str)).groupby(cells[level]).sum().str[1:])
    parts = [trait_model(records, trait.name) for trait in TRAITS]
    model = pd.concat([*parts, pd.concat(ranges).rename("cells")], axis=1).round(2).sort_index()
    unwanted = model.index.str.startswith("unnamed ") | model.index.isin(["", "other"])
    return model[~unwanted].rename_axis("name")


def caught_values(rows: pd.DataFrame, trait: Trait, model: pd.DataFrame) -> list[float]:
    """Whether a study is refused as it is and in two wrong units; the share of its values that are
    left out; and the share that is caught when every tenth is ten times too large."""
    column, spoilt = {"column": trait.name, "units": trait.units}, np.arange(len(rows)) % 10 == 0
    refused, left_out = [], []
    for factor in (1, 10, 0.1, np.where(spoilt, 10, 1)):
        tried = rows.assign(**{trait.name: rows[trait.name] * factor})
        try:
            found = plausibility.check_values(tried, trait, column, "", model=model)
        except InputError:
            found = None
        refused.append(found is None)
        left_out.append(sum((found or {}).values(), np.full(len(rows), found is None)))
    return [*refused[:3], left_out[0].mean(), left_out[3][spoilt].mean()]


def caught_sites(rows: pd.DataFrame, model: pd.DataFrame) -> float:
    """The share of a study's rows that are left out or refused for their place."""
    try:
        kept = plausibility.check_sites(rows, np.ones(len(rows), bool), Ledger(), model)
    except InputError:
        return 1
    return 1 - len(kept) / len(rows)


def score_checks(rows: pd.DataFrame) -> dict[str, float]:
    """Check each study, as it is and spoilt, against the others."""
    records, values, sites = means_of(rows), [], []
    for study, own in rows.groupby("study", observed=True):
        # Its copies in other studies must not vouch for it.
        cells = {*zip(own["lat"].round(), own["lon"].round(), strict=True)}
        near = pd.MultiIndex.from_arrays([records["lat"].round(), records["lon"].round()]).isin(
            cells
        )
        model, own = train(records[~near]), own.reset_index(drop=True)
        for trait in TRAITS[:3]:
            if len(held := own[own[trait.name].notna()]):
                values.append([study, trait.name, len(held), *caught_values(held, trait, model)])
        swapped = own.assign(lat=own["lon"], lon=own["lat"])[own["lon"].abs() <= 90]
        tried = [own, own.assign(lat=-own["lat"]), swapped]
        sites.append(
            [study, len(own), *(caught_sites(t, model) if len(t) else None for t in tried)]
        )
    names = ["study", "trait", "n", "refused", "x10", "/10", "left_out", "tenth"]
    values = pd.DataFrame(values, columns=names)
    sites = pd.DataFrame(sites, columns=["study", "n", "given", "sign", "swapped"])
    print(values.round(3).to_string(), sites.round(3).to_string(), sep="\n")
    return {
        "study_traits": len(values),
        "refused_as_given": values["refused"].sum(),
        "values_left_out_as_given": np.average(values["left_out"], weights=values["n"]),
        "tenfold_studies_refused": values[["x10", "/10"]].to_numpy().mean(),
        "tenfold_rows_caught": np.average(values["tenth"], weights=values["n"]),
        "rows_out_of_range_as_given": np.average(sites["given"], weights=sites["n"]),
        "wrong_signs_caught": sites["sign"].mean(),
        "swaps_caught": sites["swapped"].mean(),
    }


def score_pfts(rows: pd.DataFrame) -> dict[str, float]:
    """How many rows get a PFT, and how often relatives give a withheld species' life form."""
    wanted = rows[~rows["growth_form"].isin(["herb", "vine", "epiphyte", "labelled"])]
    shares = (wanted["pft"] != UNKNOWN).groupby(wanted["source"], observed=True).mean()
    print(shares.round(3).to_string())
    entries, families = species_tables.public_entries()
    papers = entries[entries["basis"] == entries["basis"].iloc[0]].drop_duplicates("name")
    withheld = papers.iloc[::5]
    others = species_tables.PublicSpecies(
        entries[~entries["name"].isin(withheld["name"])], families
    )
    guessed = pd.DataFrame(
        [species_tables.look_up(name, [others]).form for name in withheld["name"]]
    )
    scores = {
        "pft_share_peng": shares.filter(like="peng"),
        "pft_share_tundra": shares.filter(like="tundra"),
    }
    scores = {name: share.item() for name, share in scores.items()}
    for field in guessed:
        truth = withheld[field].to_numpy()
        asked = (truth != "") & (
            (withheld["growth_form"] == "grass").to_numpy() | (field != "pathway")
        )
        told = asked & ~guessed[field].isin(["", "woody"])
        scores[f"{field}_inferred"] = told.sum() / asked.sum()
        scores[f"{field}_right"] = (guessed[field] == truth)[told].mean()
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", action="store_true")
    rows = public_rows()
    if parser.parse_args().train:
        train(means_of(rows)).to_csv(plausibility.MODEL, compression={"method": "gzip", "mtime": 0})
        return
    scores = score_checks(rows) | score_pfts(rows)
    print(json.dumps({name: round(float(score), 4) for name, score in scores.items()}))


if __name__ == "__main__":
    main()
