"""A second process finds machine code on disk, which holds nothing of the user's."""

import os
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from functrans._compile.native import disk

SCRIPT = """
import numpy as np, functrans as ft
from functrans._compile.native import machine

compiled, compile_it = [], machine._object_code
machine._object_code = lambda *args: compiled.append(args) or compile_it(*args)
secret_rate, secret_row, secret_count = {rate}, np.array([1234.5678, 8765.4321]), 987654321

def confidential_model(x):
    for i in range(100):
        x = np.sin(x) * secret_rate + secret_row / secret_count
    return np.sum(x * secret_row) + secret_rate

assert np.isclose(ft.jit(confidential_model)(np.ones(2)), confidential_model(np.ones(2)))
print(len(compiled))
"""


@pytest.fixture
def compilations(tmp_path):
    def run(rate=0.7182818, setting=tmp_path / "cache"):
        (script := tmp_path / "model.py").write_text(SCRIPT.format(rate=rate))
        environment = os.environ | {
            "FUNCTRANS_CACHE": str(setting),
            "XDG_CACHE_HOME": str(tmp_path),
        }
        done = subprocess.run(
            [sys.executable, script], env=environment, capture_output=True, check=True
        )
        return int(done.stdout)

    return run


def test_a_second_process_compiles_nothing_and_no_data_is_kept(compilations, tmp_path):
    assert compilations() > 0
    assert compilations(rate=0.31415926) == 0
    files = list((tmp_path / "cache" / "code").iterdir())
    kept = b"".join(file.read_bytes() for file in files)
    for secret in 0.7182818, 1234.5678, 8765.4321, 987654321.0, 1234.5678 / 987654321:
        assert struct.pack("d", secret) not in kept
    assert not any(word in kept for word in (b"secret", b"confidential", b"model.py"))
    if os.name == "posix":
        assert not any(x.stat().st_mode & 0o077 for x in (*files, files[0].parent))
    files[0].write_bytes(files[0].read_bytes()[:-9])
    assert compilations() == 1


def test_it_can_be_turned_off(compilations, tmp_path):
    assert compilations(setting=0) > 0
    assert not list(tmp_path.rglob("*.code"))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FUNCTRANS_CACHE", str(tmp_path))
    return tmp_path / "code"


def test_writers_at_once_leave_a_whole_entry(folder):
    key, versions = disk.key_of("shared"), [bytes([n]) * 100_000 for n in range(8)]

    def write_and_read(code):
        disk.store(key, code)
        return disk.load(key)

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(write_and_read, versions * 10)) <= set(versions)


def test_an_entry_under_another_name_is_passed_over(folder):
    disk.store(key := disk.key_of("one"), b"code")
    (folder / f"{key}.code").rename(folder / f"{disk.key_of('two')}.code")
    assert disk.load(disk.key_of("two")) is None


def test_it_stays_within_its_bound_and_keeps_the_newest(folder, monkeypatch):
    monkeypatch.setattr(disk, "MAX_BYTES", 100_000)
    for n in range(40):
        disk.store(key := disk.key_of(str(n)), bytes(10_000))
        os.utime(folder / f"{key}.code", (n, n))
        assert sum(file.stat().st_size for file in folder.iterdir()) <= 100_000
    assert disk.load(key) == bytes(10_000)


@pytest.mark.skipif(os.name != "posix", reason="modes")
def test_a_folder_that_others_can_write_to_is_not_used(folder):
    disk.store(key := disk.key_of("one"), b"code")
    folder.chmod(0o777)
    assert disk.load(key) is None


def test_a_place_that_cannot_be_written_is_no_error(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("FUNCTRANS_CACHE", str(tmp_path / "file"))
    disk.store(key := disk.key_of("one"), b"code")
    assert disk.load(key) is None
