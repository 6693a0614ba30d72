"""What is kept in the user's cache."""

import os

import pytest

from plumbing import memo
from plumbing.memo import remembered


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "biggan-tpu" / "kind"


def test_a_result_is_made_again_only_for_other_causes_or_other_code(monkeypatch):
    assert remembered("kind", [b"a", b"bc"], lambda: b"1") == b"1"
    assert remembered("kind", [b"a", b"bc"], lambda: b"2") == b"1"
    assert remembered("kind", [b"ab", b"c"], lambda: b"3") == b"3"
    monkeypatch.setattr(memo, "_source", lambda: b"a later release")
    assert remembered("kind", [b"a", b"bc"], lambda: b"4") == b"4"


def test_the_results_that_were_used_longest_ago_go(folder, monkeypatch):
    monkeypatch.setattr(memo, "_MOST_OF_A_KIND", 2)
    for name in b"1", b"2", b"1", b"3":
        remembered("kind", [name], lambda name=name: name)
        for file in folder.iterdir():
            os.utime(file, (0, file.stat().st_mtime - 10))
    kept = [remembered("kind", [name], lambda: b"anew") for name in (b"1", b"3", b"2")]
    assert kept == [b"1", b"3", b"anew"]


def test_a_damaged_result_is_made_again(folder):
    remembered("kind", [], lambda: b"whole")
    [file] = folder.iterdir()
    file.write_bytes(file.read_bytes()[:-1])
    assert remembered("kind", [], lambda: b"anew") == b"anew"


def test_a_cache_that_cannot_be_written_is_done_without(folder):
    folder.parent.write_text("a file in the folder's place")
    assert [remembered("kind", [], lambda n=n: n) for n in (b"1", b"2")] == [b"1", b"2"]
