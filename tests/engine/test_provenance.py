import pytest

from runner.core.errors import UserError
from runner.engine.provenance import parse_tags, provenance_of
from runner.results.rows import rows_of
from tests.support.reports import report
from tests.support.repositories import commit


def test_the_commit_is_that_of_the_specs_repository(tmp_path):
    def state(*specs):
        found = provenance_of(tmp_path / spec for spec in specs)
        return found.commit, found.dirty

    head = commit(tmp_path / "a", {"spec.toml": "", "model.py": ""})
    commit(tmp_path / "b", {"spec.toml": "other"})
    (tmp_path / "a" / "new.toml").touch()
    assert state("a/spec.toml") == (head, False)
    assert state("a/new.toml") == state("a/spec.toml", "a/new.toml") == (head, True)
    assert state("a/spec.toml", "b/spec.toml") == state("outside.toml") == (None, None)
    (tmp_path / "a" / "model.py").write_text("changed")
    assert state("a/spec.toml") == (head, True)


def test_tags_reach_their_column_and_stay_apart(tmp_path):
    found = provenance_of([tmp_path / "spec.toml"], parse_tags(["job=7", "note=a b=c"]))
    [row] = rows_of(report(provenance=found.model_copy(update={"commit": "abc", "dirty": True})))
    assert (row["commit"], row["tags"]) == ("abc-dirty", "job=7 note='a b=c'")


@pytest.mark.parametrize("texts", [["job"], ["=7"], ["a=1", "a=2"], ["a=1\n2"], ["a=" + "x" * 201]])
def test_a_tag_that_cannot_be_kept_is_refused(texts):
    with pytest.raises(UserError, match="tag"):
        provenance_of([], parse_tags(texts))
