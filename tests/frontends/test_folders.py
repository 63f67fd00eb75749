"""Which files of a folder are samples, and which label each gets. A picture's one pixel holds its true class."""

import numpy as np
import pytest
import torch
from PIL import Image

from difftest.api import samples_as_files
from difftest.errors import InputError
from difftest.frontends import iterables, program
from difftest.frontends.given import Port, read_samples
from difftest.frontends.labels import for_metric
from difftest.frontends.pytorch import model_of
from difftest.frontends.sampling import sample
from difftest.settings import Settings

NAMES = ["cat", "dog", "yak"]
FILES = {f"{index}.png": index * 7 % 11 % 3 for index in range(36)}


class Nearest(torch.nn.Module):
    def forward(self, x):
        return -(x.flatten(1)[:, :1] - torch.tensor([0.0, 1.0, 2.0])).abs()


@pytest.fixture(scope="module")
def model():
    return model_of(program.from_factory((Nearest(), torch.zeros(1, 1, 1, 2))))


@pytest.fixture
def folder(tmp_path):
    def filled(files):
        for index, (name, truth) in enumerate(files.items()):
            (file := tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.array([[truth, index]], np.uint8)).save(file)
        return tmp_path / "data"

    return filled


def in_folders(place, names=NAMES):
    return {
        place.format(name=names[truth], at=at) + f"/{file}": truth for at, (file, truth) in enumerate(FILES.items())
    }


def sampled(model, calibration, **options):
    options = {"sample_range": "0:255"} | options
    with samples_as_files({"calibration": calibration, **options}) as given:
        return sample(model, Settings.of(**given).data)


def right(found):
    """How many samples there are, if each has its true label."""
    batches = found.samples.fit, found.samples.validate, found.samples.report
    assert all((batch.outputs[0].argmax(2) == batch.labels).all() for batch in batches)
    return sum(map(len, batches))


def said(found):
    return " ".join(found.warnings)


@pytest.mark.parametrize(
    ("heading", "row"),
    [
        ("file,label\n", "{file},{truth}"),
        ("", "{file} {name}"),
        ("label;image\n", "{truth};C:\\My pictures\\data\\{upper}"),
        ("id,class\n", "{stem},{name}"),
        ("Monday,set,\nfile,camera,label\n", "{file},{row},{shouted}"),
        (",path,source,label\n", "{row},./data/{file},camera,{truth}"),
        ("file,cat,dog,yak\n", "{file},{hot}"),
    ],
)
def test_a_table_is_matched_by_the_files_names(model, folder, tmp_path, heading, row):
    rows = [
        row.format(
            file=file,
            upper=file.upper(),
            stem=file[:-4],
            row=at,
            truth=truth,
            name=NAMES[truth],
            shouted=NAMES[truth].upper() if at == 5 else NAMES[truth],
            hot=",".join(str(int(truth == each)) for each in range(3)),
        )
        for at, (file, truth) in enumerate(sorted(FILES.items()))
    ]
    (table := tmp_path / "labels.csv").write_text(heading + "\n".join(rows))
    found = sampled(model, folder(FILES), labels=table)
    assert (right(found), "left out" in said(found)) == (36, False)


def test_rows_for_other_files_are_counted_and_a_file_without_one_is_named(model, folder, tmp_path):
    rows, table = [f"{file},{truth}" for file, truth in FILES.items()], tmp_path / "labels.csv"
    table.write_text("\n".join([*rows, "other.png,1"]))
    found = sampled(model, folder(FILES), labels=table)
    assert (right(found), "1 name no file of the samples, and are left out (other.png)" in said(found)) == (36, True)
    for lines, message in [
        (rows[1:], r"no row for 1 of the 36 files in data \(0.png\)"),
        ([f"x{row}" for row in rows], "no row for 36 of the 36 files.*it names x0.png"),
        ([*rows, "5.png,0", "5.png,1"], "3 rows for 5.png, and they differ"),
    ]:
        table.write_text("\n".join(lines))
        with pytest.raises(InputError, match=message):
            sampled(model, folder(FILES), labels=table)


def test_a_name_that_two_files_share_needs_its_folder(model, folder, tmp_path):
    files, table = {"a/1.png": 0, "b/1.png": 1, "b/2.png": 2}, tmp_path / "labels.csv"
    table.write_text("b/2.png,2\nb/1.png,1\na/1.png,0")
    assert right(sampled(model, folder(files), labels=table)) == 3
    table.write_text("1.png,0\n2.png,2")
    with pytest.raises(InputError, match=r"'1.png' may be a/1.png or b/1.png"):
        sampled(model, folder(files), labels=table)


def test_labels_in_another_order_get_a_warning_of_chance(model, folder):
    truths = np.array(list(FILES.values()))
    assert "chance" not in said(sampled(model, folder(FILES), labels=truths))
    assert "chance would get" in said(sampled(model, folder(FILES), labels=np.sort(truths)))


@pytest.mark.parametrize("place", ["{name}", "all/{name}", "{name}/{at}", "Train2017/{name}", "{name}/val"])
def test_classes_are_found_beside_splits_and_other_folders(model, folder, place):
    files = in_folders(place)
    files = {
        name.replace("Train2017", "val") if at % 2 else name: truth for at, (name, truth) in enumerate(files.items())
    }
    found = sampled(model, folder(files))
    assert (right(found), "labels_follow_model" in found.about) == (36, False)


def test_two_levels_that_may_both_be_classes_give_no_labels_until_they_are_named(model, folder):
    data = folder(in_folders("monday/{name}") | in_folders("tuesday/{name}"))
    found = sampled(model, data)
    assert (found.samples.task, "may be monday, tuesday or cat, dog, yak" in said(found)) == (None, True)
    assert right(sampled(model, data, classes="cat,dog,yak")) == 72


def test_linked_folders_are_followed_and_all_that_is_left_out_is_counted(model, folder, tmp_path):
    data = folder(in_folders("{name}") | {"cover.png": 0})
    (data / "dog").rename(tmp_path / "elsewhere")
    (data / "dog").symlink_to(tmp_path / "elsewhere")
    (data / "cat/again").symlink_to(data)
    (data / "cat/gone.png").symlink_to(tmp_path / "gone")
    for name in ("notes.txt", "cat/clip.mp4", ".DS_Store", "yak/Thumbs.db"):
        (data / name).write_text("litter")
    found = sampled(model, data)
    assert (right(found), found.about["hidden_files"]) == (36, 2)
    assert found.warnings[:4] == [
        "1 file is left out, as a link back to a folder above (cat/again).",
        "1 file is left out, as a link that leads to no file (cat/gone.png).",
        "2 files are left out, since the samples are the images or sounds (cat/clip.mp4, notes.txt).",
        "1 file is left out, for lying in no class's folder (cover.png).",
    ]


@pytest.mark.parametrize("text", ["zebra\r\nAnt\r\nmoth\r\n", "\ufeff0 zebra\n1 ant\n2 moth", "zebra, ant, moth"])
def test_the_user_gives_the_order_of_the_classes(model, folder, tmp_path, text):
    data = folder(in_folders("{name}", ["zebra", "ant", "moth"]))
    assert sampled(model, data).about["labels_follow_model"]
    (tmp_path / "classes.txt").write_text(text, encoding="utf-8")
    found = sampled(model, data, classes=tmp_path / "classes.txt")
    assert (right(found), "labels_follow_model" in found.about) == (36, False)
    assert "chance" in said(sampled(model, data, classes=["ant", "moth", "zebra"]))


@pytest.mark.parametrize(
    ("classes", "message"),
    [("cat,dog", "names 2 classes, but the model has 3"), ("a,b,c", "no folder has"), ("a,A,b", "'a' twice")],
)
def test_a_mistake_in_the_classes_is_named(model, folder, classes, message):
    with pytest.raises(InputError, match=message):
        sampled(model, folder(in_folders("{name}")), classes=classes)


def test_labels_that_lie_among_the_images_are_not_taken_for_samples(model, folder):
    np.save((data := folder(FILES)) / "labels.npy", list(FILES.values()))
    assert "name their file with --labels (labels.npy)" in said(sampled(model, data))
    assert right(sampled(model, data, labels=data / "labels.npy")) == 36
    (data / "labels.npy").rename(data / "ids.npy")
    with pytest.raises(InputError, match="arrays are taken for the samples, and its 36 images or sounds are not"):
        sampled(model, data, sample_range=None)


@pytest.mark.parametrize("kind", ["folder", "data set", "generator"])
def test_labels_follow_the_samples_where_only_some_are_read(model, folder, monkeypatch, kind):
    monkeypatch.setattr(iterables, "MOST_ITEMS", 20)
    arrays = [np.array([[[truth, at]]], np.float32) for at, truth in enumerate(FILES.values())]
    source = {"folder": folder(FILES), "data set": arrays, "generator": iter(arrays)}[kind]
    options = {} if kind == "folder" else {"sample_range": None}
    found = sampled(model, source, labels=np.array(list(FILES.values())), **options)
    assert (right(found), "only" in said(found)) == (20, True)


def test_samples_that_fill_no_batch_are_counted(tmp_path):
    np.save(tmp_path / "x.npy", np.ones((10, 3)))
    found = read_samples(Settings.of(calibration=tmp_path / "x.npy").data, [Port("x", np.zeros((4, 3), np.float32))])
    assert found.warnings == ["The last 2 of the 10 samples fill no batch, and are left out."]


@pytest.mark.parametrize(
    "text",
    [
        "0.5\n-1.25\n2",
        "0,5\n-1,25\n2",
        "weight\n0,5\n-1,25\n2,0",
        '"0,5"\n"-1,25"\n"2,0"',
        "file;target\na;0,5\nb;-1,25\nc;2",
        "id,label\n1,.5\n2,-1.25\n3,2",
    ],
)
def test_a_metric_s_labels_may_have_decimal_commas(tmp_path, text):
    (tmp_path / "y.csv").write_text(text)
    assert for_metric(tmp_path / "y.csv", [1] * 3).values.tolist() == [0.5, -1.25, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0,5\n0,25\n2,0", "decimal comma, or two columns"),
        ("label\n1,250\n980\n2,000", "decimals or thousands"),
        ("id;label\na;1.250,5\nb;2.100,0\nc;3,5", "without a mark between its thousands"),
        ("0.5\n1.5\nn/a", "mixes numbers with 'n/a'"),
    ],
)
def test_a_metric_s_doubtful_labels_are_named(tmp_path, text, message):
    (tmp_path / "y.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        for_metric(tmp_path / "y.csv", [1] * 3)
