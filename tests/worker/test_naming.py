"""The name of the model in each prediction, and rebuilding that model from it."""

import pytest

from stream_nb.config import Config
from stream_nb.errors import InvalidSetting
from stream_nb.model import model as model_module
from stream_nb.model.scoring.scorer import SharedScorer
from stream_nb.snapshots.naming import Position, settings_name
from tests.commands import TEXT_CONFIG, write
from tests.rig import tickets

pytestmark = pytest.mark.simulated
QUERY = {"id": "q", "text": "my invoice is missing"}


def rebuilt_answer(rig, cli, name, **changes):
    cli("replay", rig.config(**changes), "--model", name, "--out", "then.snb")
    assert cli("inspect", "then.snb", "--json").json["model"] == name
    return cli("predict", "then.snb", write("q.jsonl", [QUERY])).json


def same(first, second):
    return all(first[key] == second[key] for key in first.keys() - {"id", "source"})


@pytest.mark.parametrize("seeded", [False, True])
def test_an_old_answer_is_reproduced_from_its_models_name(rig, cli, seeded):
    rig.configure(snapshots={"every_seconds": 3600})
    events, seed = tickets(900), ["--from", "seed.snb", "--start", "beginning"] * seeded
    cli("train", rig.config(), write("seed.jsonl", tickets(50, seed=3)), "--out", "seed.snb")
    rig.send("labels", events[:600])
    rig.start(*seed)
    answers = [rig.ask()]
    for start in (600, 610, 620):
        rig.send("labels", events[start : start + 10])
        answers.append(rig.ask())
    rig.send("labels", events[630:])
    names = [answer["model"] for answer in answers]
    assert ("~" not in names[0], any("~" in name for name in names), len(set(names))) == (True, True, 4)
    assert all(("+" in name) == seeded for name in names)
    for answer in answers:
        assert same(rebuilt_answer(rig, cli, answer["model"]), answer)
    refusal = cli("replay", rig.config(review={"threshold": 0.9}), "--model", names[0], "--out", "x.snb", status=1)
    assert "use the config of that time" in refusal.err


def test_a_batch_that_is_learned_in_steps_names_each_step(rig, monkeypatch):
    monkeypatch.setattr(model_module, "_SHARED_CHUNK_BYTES", 500)
    worker, installed, install = rig.start(), [], SharedScorer.install

    def noting(shared, scorer):
        install(shared, scorer)
        installed.append((scorer.facts.labels_learned, sum(Position.in_name(shared.name).offsets.values())))

    monkeypatch.setattr(SharedScorer, "install", noting)
    rig.send("labels", tickets(100))
    worker.wait_for_labels(100)
    assert len(set(installed)) > 10
    assert all(labels == offsets for labels, offsets in installed)


def test_a_model_that_forgot_or_began_from_a_file_has_a_name_of_its_own(rig, cli):
    rig.send("labels", tickets(60))
    since = rig.moment()
    rig.send("labels", tickets(60, seed=2))
    cli("replay", rig.config(), "--out", "all.snb")
    cli("replay", rig.config(), "--since", since, "--out", "recent.snb")
    cli("train", rig.config(), write("seed.jsonl", tickets(50, seed=3)), "--out", "seed.snb")
    cli("merge", "all.snb", "seed.snb", "--out", "merged.snb")
    names = [cli("inspect", f"{name}.snb", "--json").json["model"] for name in ("all", "recent", "merged")]
    assert (len(set(names)), len({name.partition("@")[2] for name in names})) == (3, 1)
    rig.start("--from", "seed.snb", "--start", "beginning")
    assert rig.ask()["model"] == names[2]


def test_only_what_decides_an_answer_changes_the_settings_name(rig):
    def name(more):
        config = Config(write("c.toml", TEXT_CONFIG + more))
        return settings_name(config.model.or_rules(2), config.serving)

    alike = ["", 'path = "text"\nalpha = 0.1', "[output]\ntop = 1", "[model.limits]\nngrams = 99", '[events]\nid = "k"']
    others = ["alpha = 1", "[review]\nthreshold = 0.9", '[model]\npriors = "uniform"', '[events]\ntime = "t"']
    assert set(map(name, alike)) == {"e7007fe1"}  # Old predictions carry it, so it must stay.
    assert len({"e7007fe1", *map(name, others)}) == 5


def test_a_name_stays_short_with_many_partitions(rig):
    many = [str(Position(dict.fromkeys(range(200), 10**9) | {at: 0}, {})) for at in (0, 1)]
    assert (many[0] != many[1], len(many[0]) < 45) == (True, True)
    with pytest.raises(InvalidSetting, match="--until"):
        Position.in_name(f"0123abcd@{many[0]}")
