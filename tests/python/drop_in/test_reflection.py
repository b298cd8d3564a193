"""What the reference's own tests leave open: stored formats, and graphs that crash it."""

from pathlib import Path

HERE = Path(__file__).parent


def test_texts_hashes_and_graphs_are_the_references(stock, ours):
    expected = stock("-B", HERE / "values.py").splitlines()
    assert len(expected) > 100
    assert ours("-B", HERE / "values.py").splitlines() == expected


def test_deep_and_cyclic_graphs(ours):
    report = ours(
        "-B", "-m", "pytest", "-q", "-p", "no:cacheprovider", "--noconftest", "graphs.py", cwd=HERE
    )
    assert "passed" in report and "skipped" not in report
