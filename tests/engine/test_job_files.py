import pytest
import toy
import yaml

from fuzzing import assert_survives_damage
from leafscape.engine.clusters.profiles import load_profile
from leafscape.engine.jobfile import parse_assignments
from leafscape.errors import InputError
from leafscape.io.documents import parse_yaml

BOMB = "a: &a [x, x]\n" + "".join(
    f"{name}: &{name} [{', '.join(['*' + last] * 9)}]\n"
    for last, name in zip("abcdefghi", "bcdefghij", strict=True)
)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("steps:", "step:", "unknown key 'step'; did you mean 'steps'"),
        ("kind: total", "kind: totl", "steps.total.kind: no 'totl'; did you mean 'total'"),
        ('scale: "${scale}"', "scal: 2", "steps.fill.scal: unknown setting; did you mean 'scale'"),
        ("scale: 2", "scale: big", "scale: should be a valid number"),
        ("scale: 2", "scale: 2\n  scale: 3", "line 4: 'scale' is given twice"),
        ("scale: 2", "scale: 2\n  seed: -1", "seed: need a whole number"),
        ("rows.csv", "null", r"table: is required; give it with --set table="),
        ("rows.csv", "absent.csv", "absent.csv: no such file"),
        ("steps.fill}", "steps.total}", "no earlier step is named 'total'"),
        ("${scale}", "${scales}", "no parameter 'scales'"),
        ("kind: fill,", "kind: fill, columns: height,", r"steps.fill: .*no column 'height'"),
        ("  scale: 2", "\tscale: 2", "line 3: .*not tabs"),
        ("  total:", "  ../total:", "a step needs a name"),
        ("scale: 2", "scale: !!python/object/apply:os.getpid []", "line 3: could not determine"),
        ("parameters:", BOMB + "parameters:", "over 200,000 values"),
    ],
)
def test_a_wrong_job_names_its_file_place_and_cause(tmp_path, old, new, message):
    with pytest.raises(InputError, match=f"job.yaml.*{message}"):
        toy.plan(toy.write_job(tmp_path, toy.JOB.replace(old, new)))
    assert not (tmp_path / "out").exists()


def test_a_job_copied_from_a_web_page_is_read(tmp_path):
    pasted = toy.write_job(tmp_path, toy.JOB.replace(" ", "\N{NO-BREAK SPACE}"))
    assert toy.plan(pasted).steps[0].settings.scale == 2


def test_all_wrong_settings_are_reported_together(tmp_path):
    with pytest.raises(InputError, match=r"(?s)scale.*offset"):
        toy.plan(toy.write_job(tmp_path), scale="big", offset="0.5")


def test_set_reaches_parameters_and_settings(tmp_path):
    given = parse_assignments(["scale=3", "fill.columns=value, name", "offset=4"])
    fill, total = toy.plan(toy.write_job(tmp_path), **given).steps
    assert (fill.settings.scale, fill.settings.columns) == (3, ["value", "name"])
    assert total.settings.offset == 4


def test_typed_paths_start_from_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    (tmp_path / "here/mine.csv").write_text("name,value\na,1\n")
    monkeypatch.chdir(tmp_path / "here")
    job = toy.write_job(tmp_path)
    assert toy.plan(job).steps[0].settings.table == str(tmp_path / "rows.csv")
    assert toy.plan(job, table="mine.csv").steps[0].settings.table == str(
        tmp_path / "here/mine.csv"
    )


def test_the_resolved_job_is_a_job_file_with_the_same_settings(tmp_path):
    first = toy.plan(toy.write_job(tmp_path), scale="7")
    again = toy.plan(toy.write_job(tmp_path, yaml.safe_dump(first.resolved_job())))
    assert [step.settings for step in again.steps] == [step.settings for step in first.steps]


def test_words_and_codes_stay_text():
    assert parse_yaml("[NO, on, 010, 1:30, 2021-03-04, 1.5]", "") == [
        *("NO", "on", "010", "1:30", "2021-03-04"),
        1.5,
    ]


def test_damaged_jobs_and_profiles_give_a_result_or_a_message(tmp_path):
    job = toy.write_job(tmp_path, toy.JOB.replace("rows.csv", str(tmp_path / "rows.csv")))
    assert_survives_damage(lambda path: toy.plan(type(job)(path)), job, count=300)
    (tmp_path / "p.yaml").write_text("kind: slurm\nmemory: 4GB\nwalltime: 01:00:00\nwait: 2m\n")
    assert_survives_damage(load_profile, tmp_path / "p.yaml", count=300)
