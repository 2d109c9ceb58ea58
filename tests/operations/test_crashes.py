from tests.operations.scripts import run_script

QUICK = ["--operations", "add", "publish", "promote", "gc"]


def test_a_kill_leaves_the_old_state_or_the_new():
    names = ["add", "publish", "train", "promote", "fit", "gc"]
    outcomes = run_script("crashes", "--rounds", 12, "--operations", *names)
    assert {outcome.split()[0] for outcome in outcomes} == set(names)
    assert {outcome.split()[-2] for outcome in outcomes} == {"old", "new"}


def test_a_killed_erasure_is_all_or_nothing_and_is_finished_by_running_it_again():
    outcomes = run_script("crashes", "--rounds", 6, "--operations", "erase")
    assert set(outcomes) == {"erase left the old state", "erase left the new state"}


def test_kills_on_postgres(postgres_url):
    assert sum(run_script("crashes", "--rounds", 4, "--catalog", postgres_url, *QUICK).values()) == 4


def test_a_killed_erasure_on_postgres(postgres_url):
    outcomes = run_script("crashes", "--rounds", 2, "--catalog", postgres_url, "--operations", "erase")
    assert sum(outcomes.values()) == 2


def test_a_full_disk_leaves_the_old_state_or_the_new():
    outcomes = run_script("crashes", "--rounds", 4, "--full-disk", *QUICK, unshare=["--mount"])
    assert any("old" in outcome for outcome in outcomes)
