import json
import unicodedata

import numpy as np
import pytest
import tifffile
from dotcount import read_labels
from dotcount.data import readers
from dotcount.formats.images import read_image
from dotcount.formats.spreadsheet import guard, unguard
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.io import savemat

DOTS = [[12.5, 8.5], [48.0, 32.0]]
IMAGE = {"id": 3, "file_name": "a.png", "width": 96, "height": 64}
STUDIO = [
    {"type": "keypointlabels", "value": {"x": 1250 / 96, "y": 850 / 64, "keypointlabels": ["bee"]}},
    {"type": "rectanglelabels", "value": {"x": 40, "y": 45, "width": 20, "height": 10, "rectanglelabels": ["bee"]}},
    {"type": "choices", "value": {"choices": ["sharp"]}},
]
MARKERS = "".join(f"<Marker><MarkerX>{x - 0.5}</MarkerX><MarkerY>{y - 0.5}</MarkerY></Marker>" for x, y in DOTS)
FILES = {
    "plain.csv": "image,x,y\na.png,12.5,8.5\na.png,48,32\n",
    "german.csv": "\ufeffsep=;\r\nImage;X;Y\r\na.png;12,5;8,5\r\n;;\r\na.png;48;32\r\n",
    "messy.csv": '"Bees, May",,,\n\nY, X ,Note,File Name\n8.5,12.5,"faint, odd",A.PNG\n,,,\n32,48,,A.PNG \n',
    "tabs.tsv": "x\ty\timage\n12.5\t8.5\tC:\\work\\a.png\n48\t32\tC:\\work\\a.png",
    "pandas.csv": ",image,X,Y\n0,a,12.5,8.5\n1,a,48,32\n",
    "a.txt": "12.5 8.5\n\n48\t32\n",
    "yolo/a.txt": f"0 {12.5 / 96} {8.5 / 64} 0.1 0.1\n1 0.4 0.4 0.6 0.4 0.6 0.6\n",
    "a.csv": "index,axis-0,axis-1,score\n0.0,8,12,1\n1.0,31.5,47.5,1\n",
    "Results.csv": " ,Area,Mean,X,Y\n1,0,9,12,8\n2,0,9,47.5,31.5\n",
    "Results.txt": " \tLabel\tX\tY\n1\ta.png:0001-0002\t12\t8\n2\ta.png:0003-0004\t47.5\t31.5\n",
    "forest.csv": "image_path,xmin,ymin,xmax,ymax,label\na.png,10,6,15,11,Tree\na.png,40,30,56,34,Tree\n",
    "counter.xml": "<CellCounter_Marker_File><Image_Properties><Image_Filename>a.png</Image_Filename>"
    f"</Image_Properties><Marker_Type><Type>1</Type>{MARKERS}</Marker_Type></CellCounter_Marker_File>",
    "cvat.xml": '<annotations><image name="a.png"><points label="b" points="12.5,8.5"/><tag label="t"/>'
    '<box label="b" xtl="40" ytl="30" xbr="56" ybr="34"/></image></annotations>',
    "a.json": {
        "shapes": [
            {"label": "b", "shape_type": "point", "points": [DOTS[0]]},
            {"label": "b", "shape_type": "circle", "points": [DOTS[1], [50, 35]]},
        ]
    },
    "survey.pnt": {"classes": ["b"], "points": {"a.png": {"b": [{"x": x, "y": y} for x, y in DOTS]}}},
    "coco.json": {
        "images": [IMAGE],
        "annotations": [
            {"image_id": 3, "bbox": [0, 0, 30, 30], "keypoints": [0, 0, 0, 12.5, 8.5, 2]},
            {"image_id": 3, "bbox": [40, 30, 16, 4]},
        ],
    },
    "studio.json": [
        {"data": {"image": "/data/upload/1/0a1b2c3d-a.png"}, "annotations": [{"result": STUDIO}]},
        {"data": {"image": "skipped.png"}, "annotations": [{"result": [], "was_cancelled": True}]},
    ],
}


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_dots(tmp_path, write, name):
    write("a.png")
    labels = write(name, FILES[name] if isinstance(FILES[name], str) else json.dumps(FILES[name]))
    assert np.allclose(read_labels(tmp_path, labels).marks["a.png"].points, DOTS)


def test_matlab_files_trancos_and_dot_masks(tmp_path, write):
    info = np.empty((1, 1), object)
    info[0, 0] = {"location": np.add(DOTS, 0.5), "number": 2}
    for name in ("IMG_1.jpg", "img_2.jpg", "road.jpg", "masks/001cell.png"):
        write(name)
    savemat(tmp_path / "GT_IMG_1.mat", {"image_info": info})
    savemat(tmp_path / "img_2_ann.mat", {"annPoints": np.add(DOTS, 0.5)})
    savemat(tmp_path / "roadmask.mat", {"BW": np.ones((64, 96))})
    write("road.txt", "13 9\n48.5 32.5")
    write("README.txt", "Counted in May.")
    assert [marks.points.tolist() for marks in read_labels(tmp_path, tmp_path).marks.values()] == [DOTS] * 3

    (mask := np.zeros((64, 96, 3), np.uint8))[8, 12:14, 0] = 255
    masks = write("masks/001dots.png", mask).parent
    assert read_labels(masks, masks).to_dataframe().to_numpy().tolist() == [
        ["001cell.png", x, 8.5] for x in (12.5, 13.5)
    ]


@pytest.mark.parametrize("turn", range(1, 9))
def test_dotdotgoose_dots_turn_with_their_image(tmp_path, write, turn):
    (pixels := np.zeros((64, 96), np.uint8))[8, 12] = 255
    (exif := Image.Exif())[274] = turn
    Image.fromarray(pixels).save(tmp_path / "a.png", exif=exif)
    labels = write("s.pnt", json.dumps({"classes": [], "points": {"a.png": {"b": [{"x": 12.5, "y": 8.5}]}}}))
    x, y = read_labels(tmp_path, labels).marks["a.png"].points[0].astype(int)
    assert read_image(tmp_path / "a.png")[y, x, 0] == 255


def test_imagej_microns_become_pixels(tmp_path, write):
    tifffile.imwrite(
        tmp_path / "a.tif", np.zeros((64, 96), np.uint8), imagej=True, resolution=(2, 2), metadata={"unit": "um"}
    )
    assert read_labels(tmp_path, write("Results.csv", " ,X,Y\n1,6,4\n")).marks["a.tif"].points.tolist() == DOTS[:1]


def test_empty_unlabelled_and_border(tmp_path, write):
    for name in "abc":
        write(f"{name}.png")
    read = read_labels(tmp_path, write("dots.csv", "image,x,y\na.png,97.5,-1\nb.png,,\n"))
    assert {name: marks.points.tolist() for name, marks in read.marks.items()} == {"a.png": [[96, 0]], "b.png": []}


def test_names_match_across_systems_but_not_across_folders(tmp_path, write, refused):
    write(unicodedata.normalize("NFD", "north/île.png"))
    write("south/île.png")
    assert list(read_labels(tmp_path, write("d.csv", "image,x,y\nD:\\north\\île.png,5,5")).marks) == ["north/île.png"]
    with refused("could mean north/île.png or south/île.png"):
        read_labels(tmp_path, write("d.csv", "image,x,y\nîle.png,5,5"))
    with refused("west/île.png was not found"):
        read_labels(tmp_path, write("d.csv", "image,x,y\nwest/île.png,5,5"))


def test_classes_are_listed_and_picked(tmp_path, write, refused):
    write("a.png"), write("b.png")
    labels = write("d.csv", "image,x,y,class\na.png,5,5,live\na.png,9,9,dead\nb.png,7,7,dead\n")
    assert "live (1), dead (2)" in str(read_labels(tmp_path, labels))
    assert [len(marks.points) for marks in read_labels(tmp_path, labels, "Live").marks.values()] == [1, 0]
    with refused("no class is called alive; it has live, dead"):
        read_labels(tmp_path, labels, ["alive"])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("d.csv", "title\nimage,x,y\na.png,1,2\n\na.png,7O.25,3", "d.csv, line 5: '7O.25' in column x"),
        ("d.csv", "image,x,y\na.png,NaN,NaN", "line 2: 'NaN'"),
        ("d.csv", "image,x,y\na.png,5,", "line 2: column y is blank"),
        ("d.csv", "image,x,y\na.png,5,5\n,6,6", "line 3: a dot with no image name"),
        ("d.csv", "image,x,y\na.png,12,5,8,5", "line 2: more cells than headings"),
        ("d.csv", "image;x;y\na.png;12;5\na.png;1.234;7", "line 3: 1.234 in column x could be thousands"),
        ("d.csv", "image,x,y,X\na.png,5,5,6", "more than one column"),
        ("d.csv", "image,x,y\ngone.png,5,5", "line 2: the image gone.png was not found"),
        ("d.csv", "image,x,y\na.png,5,5\na.png,10,90", r"line 3: 1 of 2 dots fall outside a.png \(96 x 64\).*swapped"),
        ("d.csv", "image,x,y\na.png,0.5,0.2", "look normalised"),
        ("d.csv", "image,x,y\nMöwe.png,5,5".encode("cp1252"), "line 2: the encoding is not UTF-8"),
        ("d.csv", "image,x,y\n", "no labels"),
        ("d.csv", "a,b\n1,2", "Known formats: CSV"),
        ("d.xlsx", "PK", "Known formats: CSV"),
        ("a.csv", "index,axis-0,axis-1,axis-2\n0,1,2,3", "not 2-D points"),
        ("a.txt", "5 5\n6 six", "a.txt, line 2"),
        ("a.txt", "0 10 10 20 20", "neither 'x y' nor YOLO"),
        ("d.json", '{"images": [', "d.json: damaged.*line 1"),
        ("d.json", json.dumps({"images": [IMAGE | {"width": 192}], "annotations": []}), "made for 192 x 64"),
        ("d.xml", "<annotation/>", "Known formats"),
        ("a.mat", "nonsense", "a.mat: damaged"),
    ],
)
def test_bad_labels_are_refused_with_the_cause(tmp_path, write, refused, name, content, message):
    write("a.png")
    with refused(message):
        read_labels(tmp_path, write(name, content))


def test_an_image_labelled_twice_and_a_huge_file_are_refused(tmp_path, write, refused, monkeypatch):
    write("a.png"), write("a.txt", "5 5"), write("plain.csv", FILES["plain.csv"])
    with refused("labelled twice"):
        read_labels(tmp_path, tmp_path)
    monkeypatch.setattr(readers, "MAX_LABEL_BYTES", 10)
    with refused("over the limit"):
        read_labels(tmp_path, tmp_path / "plain.csv")


@given(st.text("'=+-@a.", min_size=1, max_size=5))
def test_names_stay_text_in_a_spreadsheet_and_come_back(name):
    assert guard(name)[0] not in "=+-@" and unguard(guard(name)) == name
