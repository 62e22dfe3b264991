"""Sounds, tables of labels and the user's own reader, in Python and on the command line."""

import json
import wave

import numpy as np
import pytest
from PIL import Image

import mpplanner as mp
from tests.simulation.reading import pairs, read, write_dense


def write_wav(path, samples, rate=16000):
    path.parent.mkdir(exist_ok=True)
    samples = np.array(samples, "<i2").reshape(len(samples), -1)
    with wave.open(str(path), "wb") as file:
        file.setparams((samples.shape[1], 2, rate, 0, "NONE", ""))
        file.writeframes(samples.tobytes())


def test_sounds_are_framed_mixed_and_padded(tmp_path):
    write_wav(tmp_path / "no/long.WAV", [16384, -16384, 8192, 0, 4096, 4096, 4096])
    write_wav(tmp_path / "yes/short.wav", [[16384, 0], [-32768, -32768]])
    expected = [([0, 0.125, 0.125], 0), ([0.25, -1, 0], 1), ([0.5, -0.5, 0.25], 0)]
    assert pairs(read(tmp_path, (1, 1, 3))) == expected
    found = pairs(read(tmp_path, (1, 3), dtype="int16", hop=4, classes="yes,no"))
    assert found == [([4096] * 3, 1), ([8192, -32768, 0], 0), ([16384, -16384, 8192], 1)]


def test_a_wrong_rate_features_and_a_damaged_file_are_named(tmp_path):
    write_wav(tmp_path / "a.wav", [1, 2, 3], 44100)
    with pytest.raises(mp.DataError, match=r"a\.wav is sampled at 44,100 Hz.*16,000.*--rate 44100"):
        read(tmp_path, (1, 3))
    assert "44,100 Hz" in read(tmp_path, (1, 3), rate=44100).origin.description
    with pytest.raises(mp.DataError, match=r"features.*--preprocess"):
        read(tmp_path, (1, 49, 10, 1))
    (tmp_path / "b.wav").write_text("RIFF")
    with pytest.raises(mp.DataError, match=r"b\.wav cannot be read"):
        read(tmp_path, (1, 3), rate=44100)


@pytest.fixture
def arrays(tmp_path):
    for number in range(2):
        np.save(tmp_path / f"clip{number}.npy", np.full(2, number))
    return tmp_path


@pytest.mark.parametrize(
    "content",
    [
        "file,label\nclip0.npy,yes\nclip1.npy,no\n",
        '\ufeffClips\r\n\r\n"Label";"Size";"Name";\r\n'
        '"Yes ";3;"CLIP0.npy";\r\n;;;\r\nno;4;clip1;\r\n',
        "./clip1.npy 0\nclip0.npy 1.0",
    ],
)
def test_a_table_of_labels(arrays, content):
    (arrays / "labels.csv").write_bytes(content.encode())
    batch = read(arrays, (1, 2), preprocess=np.load, labels=arrays / "labels.csv")
    assert pairs(batch) == [([0, 0], 1), ([1, 1], 0)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("clip0,1\nclip7,0\n", "Line 2 .* 'clip7'"),
        ("clip0,1\nclip0,0\n", "second label"),
        ("file,label\nclip0,1,5\nclip1,2\n", "Line 2 .* more cells"),
        ("file,a,b\nclip0,1,2\n", "--label-column"),
        ("file;label\nclip0;1,500\nclip1;2\n", "thousands"),
    ],
)
def test_a_doubtful_table_of_labels_is_refused(arrays, content, cause):
    (arrays / "labels.csv").write_text(content)
    with pytest.raises(mp.DataError, match=cause):
        read(arrays, (1, 2), preprocess=np.load, labels=arrays / "labels.csv")


def test_a_function_may_yield_label_skip_and_fail(arrays):
    def twice(path):
        yield np.load(path), 0.5
        yield {"x": np.load(path)[None] + 2, "y": [1.5]}

    expected = [([0, 0], 0.5), ([1, 1], 0.5), ([2, 2], 1.5), ([3, 3], 1.5)]
    assert pairs(read(arrays, (1, 2), outputs=1, preprocess=lambda x: [*twice(x)])) == expected
    assert (
        len(pairs(read(arrays, (1, 2), preprocess=lambda x: np.ones(2) if "0" in x.name else None)))
        == 1
    )
    with pytest.raises(mp.DataError, match=r"fails on .*clip.*ZeroDivisionError"):
        read(arrays, (1, 2), preprocess=lambda path: 1 / 0)
    with pytest.raises(mp.DataError, match=r"clip.*shape \(3,\)"):
        read(arrays, (1, 2), preprocess=lambda path: np.ones(3))


def test_one_files_samples_stay_in_one_part(tmp_path):
    for number in range(12):
        np.save(tmp_path / f"{number}.npy", np.full((5, 2), number))
    batch = read(tmp_path, (1, 2), preprocess=np.load)
    assert len(set(zip(batch.arguments["x"][:, 0, 0], batch.parts, strict=True))) == 12
    assert len(batch.parts) == 60 and batch.parts.count("held_out") == 15


def test_a_table_gives_one_plan_in_python_and_from_its_saved_settings(run, tmp_path):
    write_dense("m.onnx", (1, 4, 2), [[1, -1], [0.3, 0.2]] * 4)
    random = np.random.default_rng(0)
    rows = (
        f"{i};{(-1) ** (i // 40) + random.normal(0, 0.3):.4f};"
        f"{random.normal():.4f};{'ab'[i // 40 % 2]}"
        for i in range(400)
    )
    (tmp_path / "log.csv").write_text("\n".join(["ms;ax;ay;label", *rows]).replace(".", ","))
    status, out, _ = run("search m.onnx --data log.csv --hop 2 --out out")
    assert status == 0 and "Columns used: ax, ay. Labels: label. Left out: ms." in out
    saved = json.loads(run("search --config out/run.yaml --json")[1])["fidelity"]
    plan = mp.search("m.onnx", mp.Files("log.csv", hop=2))
    assert (plan.fidelity.loss, plan.fidelity.data) == (saved["loss"], saved["data"])
    assert plan.fidelity.held_out and plan.fidelity.float_metric > 0.9


def test_real_labels_and_a_function_on_the_command_line(run, tmp_path):
    write_dense("m.onnx", (1, 2), [[1], [1]])
    (tmp_path / "in").mkdir()
    for number in range(16):
        (tmp_path / f"in/{number}.bin").write_bytes(bytes([number, 1]))
    (tmp_path / "y.csv").write_text("".join(f"{x}.bin,{x + 1.25}\n" for x in range(16)))
    (tmp_path / "f.py").write_text(
        "import numpy\ndef load(path):\n    print(path)\n"
        "    return numpy.fromfile(path, 'u1') * 1.0"
    )
    status, out, _ = run("search m.onnx --data in --labels y.csv --preprocess f.py:load --json")
    assert status == 0 and json.loads(out)["fidelity"]["float_rmse"] == [0.25]
    assert (
        "--hop does not apply" in run("search m.onnx --data in --preprocess f.py:load --hop 2")[2]
    )
    assert "no function 'lode'" in run("search m.onnx --data in --preprocess f.py:lode")[2]


def test_pictures_take_a_table_of_labels(run, tmp_path):
    write_dense("m.onnx", (1, 1, 2, 2), [[1, -1]] * 4)
    (tmp_path / "in").mkdir()
    for number in range(16):
        Image.new("L", (2, 2), number + 200 * (number % 2)).save(f"in/{number}.png")
    (tmp_path / "y.csv").write_text(
        "".join(f"{x}.png,{('dark', 'bright')[x % 2]}\n" for x in range(16))
    )
    out = run("search m.onnx --data in --labels y.csv --scale 2/255 --mean 1 --json")[1]
    assert json.loads(out)["fidelity"]["float_metric"] == 1


@pytest.mark.parametrize("keys", [("X", "Y"), ("images", "labels")])
def test_arrays_under_their_usual_names_and_a_scale_as_a_fraction(run, keys):
    write_dense("m.onnx", (1, 2), [[1, -1]] * 2)
    labels = np.arange(16) % 2
    pixels = np.stack([240 - 240 * labels + np.arange(16)] * 2, 1).astype("u1")
    np.savez("d.npz", **dict(zip(keys, (pixels, labels), strict=True)))
    out = run("search m.onnx --data d.npz --scale 1/127.5 --mean 1 --loss kl --json")[1]
    assert json.loads(out)["fidelity"]["float_metric"] == 1


@pytest.mark.parametrize("name", ["net.keras", "net.H5"])
def test_a_keras_file_gets_the_lines_that_convert_it(run, tmp_path, name):
    (tmp_path / name).write_bytes(b"PK")
    status, _, error = run(f"size {name}")
    lines = error.splitlines()[-3:]
    compile("\n".join(lines), "advice", "exec")
    assert status == 2 and f"load_model('{name}'" in lines[1] and "'net.tflite'" in lines[2]


def test_a_clip_that_was_cut_off_is_not_padded(tmp_path):
    write_wav(path := tmp_path / "a.wav", [100] * 8)
    path.write_bytes(path.read_bytes()[:-6])
    assert len(pairs(read(path, (1, 4)))) == 1
    with pytest.raises(mp.DataError, match="is cut off"):
        read(path, (1, 8))
    with pytest.raises(mp.DataError, match="holds complex"):
        read(path, (1, 8), preprocess=lambda path: np.ones(8, complex))
