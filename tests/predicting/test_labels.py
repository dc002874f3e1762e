"""Label files as people save them."""

from pathlib import Path

import pytest

from nnapy.graph import BadData
from nnapy.predicting.outputs.labels import Labels

NAMES = {0: "café", 1: "tench, Tinca tinca", 2: "猫"}
PLAIN = "café\ntench, Tinca tinca\n猫\n"


def saved(content):
    Path("labels.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
    return Labels("labels.txt")


def labels_of(content, classes=3):
    return saved(content).naming(classes)


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        PLAIN.strip(),
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace("\n", " \t\n\n"),
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        *(
            "".join(f"{number + first}{separator}{name}\r\n" for number, name in reversed(NAMES.items()))
            for separator in (" ", "  ", "\t", ":", ": ", ",", ";", ". ", ") ", " - ")
            for first in (0, 1)
        ),
    ],
)
def test_every_spelling_gives_the_same_labels(content):
    assert labels_of(content) == NAMES


def test_a_numbered_label_may_start_with_a_number():
    assert labels_of("0 7 - 8 years\n1 9 - 12 years\n") == {0: "7 - 8 years", 1: "9 - 12 years"}
    assert labels_of("0 - 30 km/h\n1 - stop\n") == {0: "30 km/h", 1: "stop"}


def test_gaps_keep_the_other_labels_in_place():
    assert labels_of("0 person\n3 car\n", classes=5) == {0: "person", 3: "car"}
    assert labels_of("person\n\ncar\n") == {0: "person", 2: "car"}


@pytest.mark.parametrize(
    "names",
    [
        ["30 km/h", "50 km/h", "70 km/h"],
        ["0", "1", "2"],
        ["1 euro", "1 cent", "2 euro"],
        ["0 - 1 years", "1 - 2 years", "2 - 8 years"],
        ["0 – 1 years", "1 – 2 years", "2 years or more"],
        ["1 star", "2 stars", "3 stars"],
    ],
)
def test_numbers_that_are_not_indexes_stay_in_the_labels(names):
    assert labels_of("\n".join(names)) == dict(enumerate(names))


@pytest.mark.parametrize("content", ["", "a\nb\n", "a\nb\nc\nd\n", "0 a\n7 b\n"])
def test_labels_that_do_not_fit_are_refused(content):
    assert labels_of(content) is None


def test_a_remark_may_follow_the_labels():
    assert labels_of(PLAIN + "\nand 255 marks pixels\nto be ignored\n") == NAMES


@pytest.mark.parametrize(
    "content", [PLAIN, "???\n" + PLAIN, "__background__\n" + PLAIN, "3 猫\n1 café\n2 tench, Tinca tinca"]
)
def test_a_detectors_labels_may_keep_a_place_for_the_background(content):
    assert saved(content).naming_objects(3) == NAMES


def test_a_detectors_labels_are_shifted_only_for_a_background():
    assert saved("1 person\n3 car").naming_objects(3) == {0: "person", 2: "car"}
    assert saved("person\n" + PLAIN).naming_objects(3) is None


def test_a_programs_labels_are_not_parsed():
    assert Labels(["1 a", "0 b"]).naming(2) == {0: "1 a", 1: "0 b"}
    assert Labels({4: "e"}).naming(5) == {4: "e"}
    assert Labels({5: "f"}).naming(5) is Labels(["a"]).naming(2) is None


def test_a_legacy_encoding_is_named_and_not_guessed():
    with pytest.raises(BadData, match=r"line 2.*UTF-8"):
        labels_of("a\ncafé\nc".encode("cp1252"))


@pytest.mark.parametrize(
    "table",
    [
        '0,café\n1,"tench, Tinca tinca"\n2,猫\n',
        "0,café\n1,tench, Tinca tinca\n2,猫\n",
        '"0","café",\n,,\n"1","tench, Tinca tinca",\n"2","猫",\n',
        "sep=;\nClasses;\n;\nid;name\n1;café\n2;tench, Tinca tinca\n3;猫\n",
        'index,mid,display_name\n0,/m/a,café\n1,/m/b,"tench, Tinca tinca"\n2,/m/c,猫\n',
        PLAIN,
    ],
)
def test_a_spreadsheet_of_labels(table):
    Path("labels.csv").write_text(table)
    assert Labels("labels.csv").naming(3) == NAMES


def test_a_stray_row_is_named_and_not_taken_for_a_class():
    Path("labels.csv").write_text("0,a\nn/a,b\n2,c\n")
    with pytest.raises(BadData, match="line 2"):
        Labels("labels.csv")
