from benchmarks import siblings


def test_it_runs(tmp_path):
    siblings.main(["--models=tiny", "--m=2", "--rounds=2", "--rest=0", f"--out={tmp_path}"])
    assert (tmp_path / "siblings.md").read_text().count("| tiny ") == 2
