import csv
import io
import json

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from layouts import Command, lines, pictures
from support import build, by_key, rows, swatch, write

import prep
from prep.sources.input import Input
from prep.sources.tables.names import Names
from prep.sources.tables.read import read_table
from prep.sources.tables.table import TableFile
from prep.storage import open_folder

NAMES = ["pics/a 1.jpg", "pics/b,2.png", "pics/é/c.JPG"]
EXPECTED = dict(zip(NAMES, [2, 0, 1], strict=True))
A, B, C = NAMES


@pytest.fixture
def source(tmp_path):
    return write(tmp_path / "in", {name: swatch(i) for i, name in enumerate(NAMES)})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("l.txt", f"{A} 2\n{B} 0\n{C} 1\n"),
        ("l.txt", f"3\r\n\r\n./{A}\t2\r\n./{B}\t0\r\n./{C}\t1"),
        ("l.txt", f"# made today\nfile label\n{A}   2\n{B} 0\n\n{C} 1\n".replace("/", "\\")),
        ("l.txt", "a 1.jpg 2\nb,2.png 0\nE\u0301/C.jpg 1\n"),
        ("l.txt", "".join(f"D:\\old\\{name} {label}\n" for name, label in EXPECTED.items())),
        ("l.lst", f"7\t2.000000\t{A}\n8\t0.000000\t{B}\n9\t1.000000\t{C}\n"),
        ("l.csv", f'path,label\n{A},2\n"{B}",0\n{C},1\n'),
        ("l.CSV", f"\ufeffMy export;;\n;;\n Class ID ;File;\n2,0;{A};\n0,0;{B};\n;;\n1,0;{C};\n"),
        ("l.csv", f'{A}, 2\n"{B}", 0\n{C}, 1\n'),
        ("l.tsv", f"LABEL\tIMAGE\n2\t{A}\n0\t{B}\nLABEL\tIMAGE\n1\t{C}\n"),
        ("l.jsonl", "\n".join(json.dumps({"file_name": name, "label": label}) for name, label in EXPECTED.items())),
    ],
)
def test_lists_as_people_save_them(source, out, name, text):
    assert by_key(build(write(source, {name: text}) / name, out)) == EXPECTED


def read_list(text):
    file = TableFile("l.csv", "the list", "", lambda: io.BytesIO(text.encode()), None)
    table = read_table(Input(open_folder(".")), file, Names(pa.chunked_array([["a.jpg"]], pa.large_string())))
    return table.cells, table.image


cells = st.text(
    st.characters(codec="utf-8", categories=["L", "N", "P", "S", "Zs"]) | st.sampled_from(',;"|'), max_size=8
)


@given(st.lists(cells.map(str.strip), min_size=1, max_size=6), st.sampled_from(",;\t|"), st.sampled_from([0, 1]))
def test_what_the_csv_module_writes_reads_back(notes, separator, quoting):
    text = io.StringIO()
    lines = [["path", "id", "note"], *([f"{i}.jpg", i, note] for i, note in enumerate(notes))]
    csv.writer(text, delimiter=separator, quoting=quoting, lineterminator="\n").writerows(lines)
    table, paths = read_list(text.getvalue())
    assert (paths, table["note"].to_pylist()) == ("path", notes)


@given(st.lists(st.sampled_from(["a.jpg", ",", ";", "\t", " ", "\n", '"', "1", "x", "{", "}", ":", "#"]), max_size=25))
def test_any_text_is_a_table_or_a_clear_error(pieces):
    try:
        table, paths = read_list("".join(pieces))
        assert len(table[paths])
    except prep.PrepError as error:
        assert "the list" in str(error)


def test_other_columns_are_carried_and_names_become_classes(source, out):
    text = f'file,breed,age,weight,key,zip\n{A},pug,3,1.5,k1,007\n"{B}",akita,4,,k2,100\n{C},pug,5,2,k3,200\n'
    build(write(source, {"l.csv": text}) / "l.csv", out, label_column="Breed", order="source")
    first, second, _ = ({name: value for name, value in row.items() if name != "image"} for row in rows(out))
    assert (first.pop("source_height"), first.pop("source_width")) == (8, 8)
    assert first == {"label": 1, "age": 3, "weight": 1.5, "source_key": "k1", "zip": "007", "key": A}
    assert second["weight"] != second["weight"] and prep.Dataset(out).classes == ["akita", "pug"]
    (batch,) = prep.Loader(out, 3, shuffle=False, columns=["age", "zip"])
    assert (batch["age"].tolist(), batch["zip"]) == ([3, 4, 5], ["007", "100", "200"])


def test_a_quantity_is_not_rounded_into_a_class(source, out):
    assert by_key(build(write(source, {"l.txt": f"{A} 0.5\n{C} 2"}) / "l.txt", out)) == {A: 0.5, C: 2.0}


def test_a_missing_file_or_label_is_a_reject(source, out):
    build(write(source, {"l.csv": f"path,label\n{A},1\n{C},N/A\npics/gone.jpg,1\n"}) / "l.csv", out, max_rejects=1)
    assert (by_key(out), prep.Dataset(out).manifest.rejects) == ({A: 1}, {"no label": 1, "missing": 1})


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"path,label\n{A},1\n{C},1,2\n", "Line 3 .* 3 cells"),
        (f'path,label\n{A},"x\n{C},1\n', "quote is not closed"),
        (f"path;label\n{A};1,234\n", "thousands or decimals"),
        (f"path,label\n{A},Cat\n{C},cat\n", "'Cat' and 'cat'"),
        (f'path,label\n{A},1\n"{B}",2\n{C},l\n', "numbers, but also 'l'"),
        (f"image,other\n{A},{C}\n", "--image-column"),
        ("path,label\nother.jpg,1\n", "None of the files"),
    ],
)
def test_what_is_ambiguous_or_broken_is_named(source, out, text, words):
    with pytest.raises(prep.PrepError, match=words):
        build(write(source, {"l.csv": text}) / "l.csv", out)


def test_bare_ids_and_paths_that_lead_elsewhere(source, tmp_path):
    ids = write(source, {"ids.csv": "id,label\na 1,4\n"}) / "ids.csv"
    assert by_key(build(ids, tmp_path / "a", image_column="id")) == {A: 4}
    for i, start in enumerate((source, "../in")):
        listed = write(tmp_path / "lists", {"l.txt": f"{start}/{A} 1\n{start}/{C} 2"}) / "l.txt"
        assert by_key(build(listed, tmp_path / str(i))) == {"a 1.jpg": 1, "é/c.JPG": 2}


def test_lists_in_a_folder_are_splits_and_beside_class_folders_a_question(tmp_path, out, s3):
    files = {"img/1.png": swatch(1), "img/2.png": swatch(2), "README.txt": "See 1.png for\nan example\nof it."}
    source = write(tmp_path / "in", files | {"train.txt": "1.png b\n2.png a", "val.txt": "1.png b"})
    assert by_key(build(s3.upload(source, "in"), out) / "val") == {"img/1.png": 1}
    with pytest.raises(prep.PrepError, match=r"(?s)2 of 4 samples would be passed over.*--table  #"):
        build(write(source, {"cat/3.png": swatch(3), "dog/4.png": swatch(4)}), tmp_path / "again")


def test_a_missing_file_is_never_swapped_for_another_folders(tmp_path, out):
    source = write(
        tmp_path / "in", {"dog/0.png": swatch(1), "both.txt": "cat/0.png 0\ndog/0.png 1", "cats.txt": "cat/0.png 0"}
    )
    assert by_key(build(source / "both.txt", out, max_rejects=1)) == {"dog/0.png": 1}
    with pytest.raises(prep.PrepError, match="None of the files"):
        build(source / "cats.txt", tmp_path / "cats")


def test_numbers_follow_a_class_list_whose_names_are_numbers(source, tmp_path, out):
    named = build(
        write(tmp_path / "named", {f"{name}/x.png": swatch(0) for name in ("01", "2", "10")}), tmp_path / "list"
    )
    listed = write(source, {"l.txt": f"{A} 10\n{C} 1"}) / "l.txt"
    assert by_key(build(listed, out, classes_from=named)) == {A: 2, C: 0}
    words = build(write(tmp_path / "words", {f"{name}/x.png": swatch(0) for name in "ab"}), tmp_path / "ab")
    with pytest.raises(prep.PrepError, match="the label 10, but its class list names only 2"):
        build(listed, tmp_path / "no", classes_from=words)
    listed.unlink()
    write(source, {"train.txt": f"{A} 1\n{C} 2", "val.txt": f"{A} 2\n{C} other"})
    both = build(source, tmp_path / "both", layout="list", allow="mixed-labels")
    assert (by_key(both / "train"), by_key(both / "val")) == ({A: 0, C: 1}, {A: 1, C: 2})


def test_a_split_column_makes_splits(source, out):
    build(write(source, {"l.csv": f"path,label,Split\n{A},cafe\u0301,train\n{C},caf\u00e9,test"}) / "l.csv", out)
    assert (by_key(out / "train"), by_key(out / "test")) == ({A: 0}, {C: 0})


def test_a_header_that_leaves_out_the_path(source, out):
    listed = write(source, {"l.txt": f"1\nBald Bangs Male Young\n{C} -1 1 1 -1"}) / "l.txt"
    (row,) = rows(build(listed, out, label_column=()))
    assert (row["Bald"], row["Bangs"]) == (-1, 1) and "label" not in row


def listed(tmp_path, name, text, count):
    return Command(tmp_path, pictures(f"{i}.jpg" for i in range(count)) | {name: text})


@pytest.mark.parametrize(("encoding", "said"), [("cp1252", "cp1252"), ("utf-16", "utf-16"), ("utf-8-sig", "utf-8")])
def test_files_from_excel_and_powershell_are_decoded_and_the_encoding_is_printed(tmp_path, encoding, said):
    output = listed(tmp_path, "l.csv", "path;label\r\n0.jpg;crêpe\r\n1.jpg;thé\r\n".encode(encoding), 2).run()
    assert output.labels() == ["crêpe", "thé"] and f"Decoded l.csv as {said}." in output.messages


def test_another_encoding_can_be_named(tmp_path):
    command = listed(tmp_path, "l.csv", "path,label\n0.jpg,кот\n1.jpg,пёс\n".encode("cp1251"), 2)
    assert command.run("--text-encoding cp1251").labels() == ["кот", "пёс"]


def test_a_quoted_caption_keeps_all_its_lines(tmp_path):
    caption = "one\n\n# 2 of them\n// three"
    output = listed(tmp_path, "l.csv", f'file_name,caption\n0.jpg,"{caption}"\n1.jpg,short\n', 2).run()
    assert output.column("caption") == [caption, "short"]


@pytest.mark.parametrize("mark", ["\t", "| "])
def test_without_commas_a_quote_may_be_just_text(tmp_path, mark):
    captions = ['"Look out', "none", 'a 9" nail', '" Shut " says the sign .', 'it says " go " .']
    text = lines(
        mark.join(["id", "label", "caption"]), *(mark.join([str(i), "1", own]) for i, own in enumerate(captions))
    )
    assert listed(tmp_path, "l.tsv", text, 5).run("--image-column id").column("caption") == captions


def test_a_line_that_lost_its_last_separator_is_cut_and_named(tmp_path):
    output = listed(tmp_path, "l.csv", "name| n| text\n0.jpg| 0| Two , both tall .\n0.jpg| 1   A dog .\n", 1).run()
    assert sorted(output.column("text")) == ["A dog .", "Two , both tall ."] and "Line 3" in output.messages


def test_long_ids_stay_exact_and_rows_may_lack_a_label(tmp_path):
    ids = ["987654321987654321", "987654321987654322", "", "5"]
    text = lines("path,label,id", *(f"{i}.jpg,{own},{ids[i]}" for i, own in enumerate(["a", "b", "N/A", "#N/A"])))
    output = listed(tmp_path, "l.csv", text, 4).advised("--allow unlabelled")
    assert (output.labels(), output.column("id")) == (["a", "b", -1, -1], ids)


def test_a_class_name_may_have_spaces(tmp_path):
    names = ["sea lion", "sea eagle", "bald eagle"]
    assert (
        listed(tmp_path, "l.txt", lines(*(f"{i}.jpg {own}" for i, own in enumerate(names))), 3).run().labels() == names
    )


def test_a_detection_list_has_lines_of_several_lengths(tmp_path):
    text = lines(
        *("\t".join([str(i), "2", "5", *["1", "0.1", "0.2", "0.6", "0.7"] * (i + 1), f"{i}.jpg"]) for i in range(3))
    )
    assert list(map(len, listed(tmp_path, "train.lst", text, 3).run().column("values"))) == [7, 12, 17]


def test_a_path_that_exists_beats_any_namesake(tmp_path):
    files = {f"disk/{name}/0.png": swatch(1) for name in "ab"} | {f"work/old/{name}/0.png": swatch(2) for name in "ab"}
    far = write(tmp_path / "far", {"1.png": swatch(1)}) / "1.png"
    text = lines("path,label", f"{tmp_path}/in/disk/a/0.png,0", f"{tmp_path}/in/disk/b/0.png,1", f"{far},2")
    output = Command(tmp_path, files | {"work/l.csv": text}, ["work/l.csv"]).run()
    assert [image[0] for image in output.column("image")] == [1, 1, 1]
