"""Models as people have them."""

import io
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest

import unflow
from unflow.formats import archives
from unflow.formats.locate import locate

WINE = Path(__file__).parents[2] / "examples/wine/model"


def classify(path):
    model = unflow.load(path, backend="numpy")
    return model({name: [1.0] for name in model.default.inputs})["probabilities"].tolist()


@pytest.mark.parametrize("kind", ["gztar", "zip", "tar", "xztar"])
@pytest.mark.parametrize("inside", [".", "export/wine", "wine/3"])
def test_archives(tmp_path, kind, inside):
    shutil.copytree(WINE, tmp_path / "content" / inside)
    assert classify(shutil.make_archive(tmp_path / "modèle 1", kind, tmp_path / "content")) == classify(WINE)


def test_the_graph_file_in_a_read_only_folder_with_accents(tmp_path):
    folder = shutil.copytree(WINE, tmp_path / "mes modèles (2)")
    before = sorted(folder.rglob("*"))
    folder.chmod(0o555)
    assert classify(folder / "saved_model.pb") == classify(WINE)
    assert sorted(folder.rglob("*")) == before


def test_the_highest_complete_version_is_loaded_and_kept(tmp_path):
    for version in ("9", "10"):
        shutil.copytree(WINE, tmp_path / version)
    (tmp_path / "11").mkdir()
    assert locate(tmp_path).folder == tmp_path / "10"
    model = unflow.load(tmp_path, backend="numpy")
    (tmp_path / "11/saved_model.pb").write_bytes(b"half written")
    assert model({name: [1.0] for name in model.default.inputs})["probabilities"].tolist() == classify(WINE)


@pytest.mark.parametrize("name", ["../escaped", "a/../../escaped", "{root}/escaped", "..\\escaped"])
@pytest.mark.parametrize("kind", ["tar", "zip"])
def test_nothing_unpacks_outside(tmp_path, monkeypatch, name, kind):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    name, path = name.format(root=tmp_path), tmp_path / f"model.{kind}"
    if kind == "zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr(name, b"")
    else:
        with tarfile.open(path, "w") as archive:
            archive.addfile(tarfile.TarInfo(name), io.BytesIO())
    with pytest.raises(unflow.UnflowError, match="outside its folder"):
        locate(path)
    assert list(tmp_path.iterdir()) == [path]


def test_links_are_refused(tmp_path):
    link = tarfile.TarInfo("assets")
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
    with tarfile.open(tmp_path / "model.tar", "w") as archive:
        archive.addfile(link)
    with pytest.raises(unflow.UnflowError, match="is a link"):
        locate(tmp_path / "model.tar")


def test_an_archive_that_grows_too_much_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "SMALL_ARCHIVE_BYTES", 1000)
    with zipfile.ZipFile(tmp_path / "model.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("saved_model.pb", bytes(1 << 20))
    with pytest.raises(unflow.UnflowError, match="holds over"):
        locate(tmp_path / "model.zip")


@pytest.mark.parametrize("kind", ["gztar", "zip"])
def test_a_broken_download(tmp_path, kind):
    path = Path(shutil.make_archive(tmp_path / "model", kind, WINE))
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(unflow.UnflowError, match="cannot unpack"):
        locate(path)


@pytest.mark.parametrize(
    ("name", "content", "given", "message"),
    [
        ("model.h5", b"\x89HDF\r\n", "model.h5", r"Keras model.*\.export\("),
        ("model", b"\x89HDF\r\n", "model", "Keras model"),
        ("model.keras", b"PK\x03\x04", "model.keras", "Keras model"),
        ("model.keras", b"PK\x03\x04", ".", "Keras model"),
        ("model.bin", b"\x1c\0\0\0TFL3", "model.bin", "TensorFlow Lite"),
        ("saved_model.pb", b"version https://git-lfs.github.com/spec/v1\n", ".", "git lfs pull"),
        ("model.pb", b"<!DOCTYPE html>", "model.pb", "web page"),
        ("ckpt-1.index", b"", "ckpt-1", "checkpoint.*tf.saved_model.save"),
        ("ckpt-1.index", b"", ".", "checkpoint"),
        ("ckpt-1.data-00000-of-00001", b"", "ckpt-1.data-00000-of-00001", "checkpoint"),
    ],
)
def test_other_files_are_named(tmp_path, name, content, given, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(unflow.UnflowError, match=message):
        unflow.load(tmp_path / given)


def test_weights_left_in_git_lfs(tmp_path):
    folder = shutil.copytree(WINE, tmp_path / "model")
    (folder / "variables/variables.data-00000-of-00001").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(unflow.UnflowError, match=r"variables\.data-00000-of-00001 is a Git LFS pointer"):
        unflow.load(folder)
