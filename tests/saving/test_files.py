import json
import os
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from neurodyn.io._saving.archive import FORMAT_VERSION, load, save


def write_by_hand(path, tree, version=FORMAT_VERSION, **arrays):
    text = json.dumps({"format": version, "written_by": "9.9", "object": tree})
    np.savez(path, neurodyn=np.frombuffer(text.encode(), np.uint8), **arrays)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.npz"


def test_plain_data_comes_back_with_its_types(path):
    numbers = [None, True, -(2**70), 0.1, -0.0, np.inf, -np.inf, np.nan, complex(np.inf, 2), "µ"]
    data = {"numbers": numbers, "array": (1, [2, ()]), "class": {"dict": {}}}
    save(data, path)
    assert repr(load(path)) == repr(data)


@pytest.mark.parametrize("dtype", ["?", "u1", "i8", "f4", ">f8", "c16"])
def test_arrays_come_back_ready_for_compiled_code(path, dtype):
    arrays = [
        np.arange(12).astype(dtype).reshape(3, 4).T,
        np.zeros((0, 2), dtype),
        np.ones((), dtype),
    ]
    save(arrays, path)
    for saved, loaded in zip(arrays, load(path), strict=True):
        np.testing.assert_array_equal(
            loaded, saved.astype(saved.dtype.newbyteorder("=")), strict=True
        )
        assert loaded.flags.carray


def test_the_file_has_the_name_given_and_opens_in_numpy(tmp_path):
    save([np.eye(2)], tmp_path / "state")
    assert os.listdir(tmp_path) == ["state"]
    with np.load(tmp_path / "state", allow_pickle=False) as archive:
        manifest = json.loads(archive["neurodyn"].tobytes())
        np.testing.assert_array_equal(archive[manifest["object"][0]["array"]], np.eye(2))


class Mine:
    pass


@pytest.mark.parametrize(
    ("part", "words"),
    [
        (np.tanh, "the function tanh"),
        (Mine(), "class .*Mine"),
        (np.array([None]), "array of object"),
        (np.ma.masked_all(2), "MaskedArray"),
        ({1: 2}, "keys are not all strings"),
    ],
)
def test_an_unsaveable_part_is_named_and_the_earlier_file_is_kept(path, part, words):
    save("earlier", path)
    with pytest.raises(TypeError, match=rf"dict\.parts\[1\].*{words}"):
        save({"parts": [0, part]}, path)
    assert load(path) == "earlier"


def test_swapped_arguments_are_explained(path):
    with pytest.raises(TypeError, match=r"save\(obj, path\)"):
        save(path, [1.0])


def test_a_process_killed_while_saving_leaves_the_earlier_file_whole(path):
    save("earlier", path)
    script = """if True:
        import sys, time, numpy as np
        from neurodyn.io._saving.archive import save
        write = np.lib.format.write_array
        def write_and_hang(file, array, **options):
            write(file, array, **options)
            print("writing", flush=True)
            time.sleep(60)
        np.lib.format.write_array = write_and_hang
        save([np.ones(100_000)], sys.argv[1])
    """
    with subprocess.Popen([sys.executable, "-c", script, path], stdout=subprocess.PIPE) as child:
        assert child.stdout.readline().strip() == b"writing"
        child.kill()
    assert load(path) == "earlier"


def test_any_changed_byte_is_noticed_or_harmless(path):
    save([np.arange(20.0), 0.5], path)
    whole, refusals = path.read_bytes(), 0
    for position in range(len(whole)):
        changed = bytearray(whole)
        changed[position] ^= 0x02
        path.write_bytes(changed)
        try:
            array, number = load(path)
        except ValueError:
            refusals += 1
        else:
            assert (array.tolist(), number) == (list(range(20)), 0.5)
    assert refusals > len(whole) / 2


def test_a_truncated_file_is_called_damaged(path):
    save(np.arange(100), path)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ValueError, match=r"state\.npz is damaged: its end is missing"):
        load(path)


def test_other_files_are_refused(path):
    for write in [lambda: np.savez(path, A=np.eye(2)), lambda: path.write_text("t,u,y\n")]:
        write()
        with pytest.raises(ValueError, match="not a file that neurodyn saved"):
            load(path)


def test_a_newer_format_asks_for_an_upgrade(path):
    write_by_hand(path, 1.0, version=FORMAT_VERSION + 1)
    with pytest.raises(ValueError, match=r"newer format.*9\.9.*upgrade"):
        load(path)


@pytest.mark.parametrize("name", ["collections.OrderedDict", "neurodyn.errors.DivergenceError"])
def test_only_classes_in_the_table_are_built(path, name):
    write_by_hand(path, {"class": name, "state": {"dict": {}}})
    with pytest.raises(ValueError, match="unknown kind"):
        load(path)


@pytest.mark.parametrize("array", [np.array([{}]), np.array(["text"]), np.zeros(1, "f8,f8")])
def test_pickles_and_other_arrays_that_are_not_numbers_are_refused(path, array):
    write_by_hand(path, {"array": "a"}, a=array)
    with pytest.raises(ValueError, match="damaged"):
        load(path)


@pytest.mark.parametrize("tree", [{"array": "absent"}, [{"array": "a"}] * 2, {"set": []}])
def test_a_malformed_description_is_called_damaged(path, tree):
    write_by_hand(path, tree, a=np.ones(1))
    with pytest.raises(ValueError, match="damaged"):
        load(path)


def test_a_header_that_promises_a_huge_array_is_called_damaged(path):
    write_by_hand(path, {"array": "a"})
    with zipfile.ZipFile(path, "a") as archive, archive.open("a.npy", "w") as member:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**15,)}
        np.lib.format.write_array_header_1_0(member, header)
    with pytest.raises(ValueError, match="damaged"):
        load(path)


def test_a_file_of_the_wrong_kind_can_be_refused(path):
    save([1], path)
    assert load(path, expected=list) == [1]
    with pytest.raises(ValueError, match="holds a saved list, but a dict or tuple is needed"):
        load(path, expected=(dict, tuple))
