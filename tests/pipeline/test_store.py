import pytest

from hae.errors import HaeError
from hae.recipes.presets import SMOKE
from pipeline.cli.progress import Display
from pipeline.execution.keys import stage_key
from pipeline.graph import STAGES, stages_for
from pipeline.store.artifacts import Attempt, Store
from pipeline.store.backends import Folder
from pipeline.store.checkpoints import list_checkpoints, newest_valid, save_checkpoint
from tests.helpers import changed, only


@pytest.fixture
def store(tmp_path):
    return Store(Folder(tmp_path / "store [1]"))


@pytest.fixture
def made(store, tmp_path):
    def make(text, number):
        (tmp_path / "out").mkdir(exist_ok=True)
        (tmp_path / "out" / "file").write_text(text)
        return store.stage_outputs(Attempt.begin("stage", "key", number), tmp_path / "out", {})

    return make


def test_nothing_counts_before_its_commit_and_a_loser_adopts_the_winner(store, made):
    first, second = made("first", 1), made("second", 1)
    assert store.find("stage", "key") is None
    assert store.commit(second) == store.commit(first) == store.find("stage", "key") == second
    assert store.storage.listing(first.attempt.folder) == {}


@pytest.mark.parametrize("damage", ["altered", "missing", "manifest cut", "manifest altered"])
def test_the_highest_valid_manifest_holds(store, made, caplog, damage):
    older, newer = store.commit(made("older", 9)), store.commit(made("newer", 10))
    assert store.find("stage", "key") == newer
    manifest = store.storage.read("stage/key/manifest-10.json")
    {
        "altered": lambda: store.storage.write(newer.name_of("file"), b"nEwer"),
        "missing": lambda: store.storage.delete(newer.name_of("file")),
        "manifest cut": lambda: store.storage.write("stage/key/manifest-10.json", manifest[:40]),
        "manifest altered": lambda: store.storage.write(
            "stage/key/manifest-10.json", manifest.replace(b"facts", b"fax")
        ),
    }[damage]()
    assert store.find("stage", "key") == older
    assert "does not match its digest" in caplog.text
    assert store.next_number("stage", "key") == 11


def test_old_checkpoints_are_pruned_and_a_damaged_one_is_passed_over(store, tmp_path):
    attempt = Attempt.begin("stage", "key", 1)
    for step in (5, 10, 15):
        (tmp_path / "file").write_text(str(step))
        save_checkpoint(store, attempt, step, tmp_path / "file")
    store.storage.write(f"{attempt.folder}/checkpoints/00000020.safetensors", b"no digest yet")
    found = list_checkpoints(store, "stage/key")
    assert [checkpoint.step for checkpoint in found] == [15, 10]
    store.storage.write(found[0].name, b"1")
    assert newest_valid(store, found) == found[1]


def test_a_store_of_a_newer_format_is_refused_and_left_alone(store):
    store.storage.write("store.json", b'{"format": 2}')
    with pytest.raises(HaeError, match="format version 2"):
        store.initialise()
    assert store.storage.read("store.json") == b'{"format": 2}'


@pytest.mark.parametrize(
    ("field", "value", "stages"),
    [
        ("hae.lambda3", 0.1, ["hae", "generate", "metrics", "classify", "report"]),
        ("metrics.real_images", 5, ["metrics", "report"]),
        ("seed", 1, list(STAGES)),
    ],
)
def test_a_setting_changes_the_keys_of_the_stages_that_see_it(field, value, stages):
    other = changed(SMOKE, field, value)
    assert [
        name for name, stage in STAGES.items() if stage_key(stage, SMOKE, {}) != stage_key(stage, other, {})
    ] == stages


def test_an_inputs_digest_is_part_of_the_key():
    assert stage_key(STAGES["psp"], SMOKE, {"data": "a"}) != stage_key(STAGES["psp"], SMOKE, {"data": "b"})


def test_a_stage_brings_what_it_needs_and_no_more():
    assert [stage.name for stage in stages_for("calibrate", SMOKE)] == ["data", "warp", "calibrate"]
    papers = stages_for("classify", only(SMOKE, "geodesic"))
    assert [stage.name for stage in papers] == ["data", "stylegan2", "psp", "latents", "hae", "classify"]


def test_skipping_a_stage_whose_code_has_changed_names_redo(built, caplog, monkeypatch):
    assert built.plan("latents").reusable() == built.artifacts["latents"]
    assert caplog.text == ""
    monkeypatch.setattr("pipeline.execution.plan.code_version", lambda: "edited")
    assert built.plan("latents").reusable() == built.artifacts["latents"]
    assert "--redo STAGE" in caplog.text
    with (display := Display()).console.capture() as screen:
        for record in 3 * caplog.records:
            display.emit(record)
    assert screen.get().count("--redo STAGE") == 1
