"""Every "not called twice" rests on this."""

from tests.support.notes import Notes


def test_a_note_that_is_being_written_is_taken_once_when_it_is_whole(tmp_path):
    notes = Notes(tmp_path / "notes.jsonl")
    assert notes.take() == []
    with (tmp_path / "notes.jsonl").open("ab", buffering=0) as file:
        assert notes.take() == []
        file.write(b'"first"\n"sec')
        assert notes.take() == ["first"]
        file.write(b'ond"\n')
    assert (notes.take(), notes.take(), notes.all()) == (["second"], [], ["first", "second"])
