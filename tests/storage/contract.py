"""What every store must do. A subclass provides the fixture `folder`."""

import io

import pytest

from beam_jobs import storage


class StoreContract:
    @pytest.mark.parametrize("name", ["plain", "not-compressed.gz", "a b/ü=1.bin"])
    @pytest.mark.parametrize("content", [b"", b"\x00\xff\r\n" * 100_000], ids=["empty", "large"])
    def test_gives_back_what_was_written(self, folder, name, content):
        path = f"{folder}/{name}"
        storage.write(path, content)
        assert storage.read(path) == content
        assert (storage.stat(path).path, storage.stat(path).size) == (path, len(content))

    def test_reads_ranges(self, folder):
        storage.write(f"{folder}/digits", b"0123456789")
        assert storage.read(f"{folder}/digits", 3, 4) == b"3456"
        assert storage.read(f"{folder}/digits", 8, 5) == b"89"
        with storage.open_file(f"{folder}/digits") as file:
            file.seek(-3, io.SEEK_END)
            assert (file.read(2), file.tell()) == (b"78", 9)

    def test_what_is_absent(self, folder):
        storage.write(f"{folder}/sub/file", b"x")
        assert storage.stat(f"{folder}/none") is None
        assert storage.stat(f"{folder}/sub") is None
        assert storage.walk(f"{folder}/none") == []
        assert storage.list_names(f"{folder}/none") == []
        with pytest.raises(FileNotFoundError):
            storage.read(f"{folder}/none")

    def test_a_writer_that_fails_changes_nothing(self, folder):
        storage.write(f"{folder}/old", b"old")
        for name in ("old", "new"):
            with pytest.raises(ZeroDivisionError), storage.create(f"{folder}/{name}") as file:
                file.write(b"half")
                raise ZeroDivisionError
        assert storage.list_names(folder) == ["old"]
        assert storage.read(f"{folder}/old") == b"old"

    def test_of_two_writers_the_last_to_finish_wins(self, folder):
        with storage.create(f"{folder}/file") as slow:
            slow.write(b"slow")
            storage.write(f"{folder}/file", b"a quick one")
            first = storage.stat(f"{folder}/file")
        assert storage.read(f"{folder}/file") == b"slow"
        assert storage.stat(f"{folder}/file") != first

    def test_lists_and_deletes_a_folder_but_not_its_namesakes(self, folder):
        for name in ("a/1", "a/b/2", "a/b/3", "ab/4", "a.txt"):
            storage.write(f"{folder}/{name}", b"x")
        found = sorted(storage.walk(f"{folder}/a"), key=lambda info: info.path)
        assert found == [storage.stat(f"{folder}/a/{name}") for name in ("1", "b/2", "b/3")]
        assert storage.list_names(f"{folder}/a") == ["1", "b"]
        storage.delete_folder(f"{folder}/a")
        storage.delete([f"{folder}/a.txt", f"{folder}/never-there"])
        assert [info.path for info in storage.walk(folder)] == [f"{folder}/ab/4"]

    def test_wildcards_in_a_name_mean_themselves(self, folder):
        for name in ("x[1]/own", "x1/other"):
            storage.write(f"{folder}/{name}", b"x")
        assert [info.path for info in storage.walk(f"{folder}/x[1]")] == [f"{folder}/x[1]/own"]
