import json

import pytest

from embedbank.cli import main


@pytest.fixture
def run(store, capsys):
    def run(*words, code=0):
        """Each read-only command runs twice, so that its form for people is tried too."""
        arguments = [*map(str, words), "--store", str(store.root)]
        for form in [[], ["--json"]] if words[0] in ("lookup", "neighbours", "diff", "lineage") else [["--json"]]:
            capsys.readouterr()
            with pytest.raises(SystemExit) as stopped:
                main([*arguments, *form])
            assert (stopped.value.code or 0) == code, capsys.readouterr().err
        return capsys.readouterr().err if code else json.loads(capsys.readouterr().out)

    return run


def test_from_a_file_to_neighbours_and_back(run, store, tmp_path):
    (tmp_path / "a.csv").write_text("user_id,x,y\n1,1,0\n2,1,1\n3,0,1\n")
    (tmp_path / "b.csv").write_text("user_id,x,y\n1,0,1\n2,-1,1\n3,-1,0\n4,5,5\n")
    store.add_features("profile", {"user_id": [1, 2, 3], "plan": ["a", "b", "c"], "age": [9, 30, 40]}, key="user_id")
    assert run("publish", "user", tmp_path / "a.csv", "--key", "user_id", "--as-of", "2024-01-01")["ref"] == "user@1"
    assert "space=" in run("publish", "user", tmp_path / "b.csv", code=1)
    assert run("publish", "user", tmp_path / "b.csv", "--space", "align")["promoted"]

    found = run("lookup", "user", "2", "007", "--at", "2024-06-01")
    assert (found["version"], found["vectors"][0], found["status"]) == (1, [1, 1], ["found", "fallback"])
    assert [row["key"] for row in run("neighbours", "user@1", "1")] == [2, 3]
    filtered = run(
        "neighbours", "user@1", "--vector", "1,0", "--where", "age>10", "--where", "plan!=b", "--show", "plan"
    )
    assert filtered == [{"query": 0, "rank": 1, "key": 3, "score": 0, "plan": "c"}]
    assert "unknown" in run("neighbours", "user", "9", code=1)
    diff = run("diff", "user@1", "user@2")
    assert (diff["gained_keys"], diff["overlap"], diff["raw_drift"] < 1e-6) == ([4], 1, True)

    assert run("rollback", "user")["version"] == 1
    assert run("promote", "user@2", "--dry-run") == []
    assert [one["state"] for one in run("lineage", "user")["versions"]] == ["current", "unpromoted"]
    assert run("promote", "user@2")["version"] == 2
    assert [(one["name"], one["version"], one["count"]) for one in run("embeddings")] == [("user", 2, 4)]
    assert len(run("export", "user", tmp_path / "user.npy")["files"]) == 2


def test_teams_and_grants(run, store):
    store.publish("user", [1], [[1.0]], key="user_id")
    added = run("team", "add", "ads")
    assert (list(added), added["team"]) == (["team", "key"], "ads")
    assert run("team", "rotate", "ads")["key"] != added["key"]
    run("grant", "user", "ads"), run("team", "revoke", "ads")
    assert [(one["key"], one["grants"]) for one in run("team", "list")] == [("revoked", ["embedding user"])]
    assert "no model 'user'" in run("grant", "user", "ads", "--kind", "model", code=1)
    run("revoke", "user", "ads"), run("owner", "user", "ads"), run("team", "remove", "ads")
    assert (run("team", "list"), store.lineage("user")["owner"]) == ([], None)
