import json
import unicodedata

import numpy as np
import pytest
from dotcount import read_labels
from dotcount.formats import readers
from dotcount.formats.spreadsheet import guard, unguard
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

DOTS = [[12.5, 8.5], [48.0, 32.0]]
IMAGE = {"id": 3, "file_name": "a.png", "width": 96, "height": 64}
STUDIO = [
    {"type": "keypointlabels", "value": {"x": 1250 / 96, "y": 850 / 64, "keypointlabels": ["bee"]}},
    {"type": "rectanglelabels", "value": {"x": 40, "y": 45, "width": 20, "height": 10, "rectanglelabels": ["bee"]}},
    {"type": "choices", "value": {"choices": ["sharp"]}},
]
MARKERS = "".join(f"<Marker><MarkerX>{x - 0.5}</MarkerX><MarkerY>{y - 0.5}</MarkerY></Marker>" for x, y in DOTS)
VOC_OBJECTS = "".join(
    f"<object><name>b</name><bndbox><xmin>{x - 2}</xmin><ymin>{y - 2}</ymin><xmax>{x + 2}</xmax><ymax>{y + 2}</ymax>"
    "</bndbox></object>"
    for x, y in DOTS
)


def rectangle(x1, y1, x2, y2):
    return [[x1, y1], [x2, y1], [x2, y2], [x1, y2]]


def feature(kind, coordinates, **properties):
    geometry = {"type": kind, "coordinates": coordinates}
    return {"type": "Feature", "geometry": geometry, "properties": {"objectType": "annotation"} | properties}


def studio_task(*results, image="a.png"):
    return json.dumps([{"data": {"image": image}, "annotations": [{"result": results}]}])


def coco(annotation, **more):
    return json.dumps({"images": [IMAGE], "annotations": [{"image_id": 3, "bbox": [5, 5, 9, 9]} | annotation], **more})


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
    "lower.csv": " ,label,area,x,y\n1,a.png,0,12,8\n2,a.png,0,47.5,31.5\n",
    "Results.txt": " \tLabel\tX\tY\n1\ta.png:0001-0002\t12\t8\n2\ta.png:0003-0004\t47.5\t31.5\n",
    "forest.csv": "image_path,xmin,ymin,xmax,ymax,label\na.png,10,6,15,11,Tree\na.png,40,30,56,34,Tree\n",
    "herdnet.csv": "images,x,y,labels\na.png,12.5,8.5,1\na.png,48,32,2\n",
    "foreign.csv": "Bild,x,y\na.png,12.5,8.5\na.png,48,32\n",
    "harmless.csv": "image,x,y,z,count,unit\na.png,12.5,8.5,4,1,px\na.png,48,32,4,1,px\n",
    "box_sizes.csv": "image,x1,y1,x2,y2,width,height\na.png,10,6,15,11,5,5\na.png,40,30,56,34,16,4\n",
    "image_sizes.csv": "filename,width,height,xmin,ymin,xmax,ymax\na.png,96,64,10,6,15,11\na.png,96,64,40,30,56,34\n",
    "particles.csv": " ,Area,X,Y,Width,Height\n1,25,12.500,8.500,5,5\n2,64,48,32,16,4\n",
    "r/a.csv": '"","X","Y"\n"1",12.5,8.5\n"2",48,32\n',
    "voc/a.xml": f"<annotation><filename>before-renaming.png</filename>{VOC_OBJECTS}</annotation>",
    "voc/first.xml": f"<annotation><filename>a.png</filename>{VOC_OBJECTS}</annotation>",
    "masks.xml": '<annotations><image name="a.png"><mask label="b" left="10" top="6" width="5" height="5"/>'
    '<box label="b" group_id="1" xtl="40" ytl="30" xbr="44" ybr="34"/>'
    '<box label="b" group_id="1" xtl="50" ytl="30" xbr="56" ybr="34"/></image></annotations>',
    "a.geojson": {"type": "FeatureCollection", "features": [feature("MultiPoint", DOTS)]},
    "a.png.geojson": [feature("Point", DOTS[0]), feature("Polygon", [rectangle(40, 30, 56, 34)])],
    "groups/a.json": {
        "shapes": [
            {"label": "b", "group_id": 0, "points": rectangle(10, 6, 12, 11)},
            {"label": "c", "group_id": 0, "points": rectangle(40, 30, 56, 34)},
            {"label": "b", "group_id": 0, "points": rectangle(13, 6, 15, 11)},
            {"label": "__ignore__", "points": rectangle(0, 0, 9, 9)},
        ]
    },
    "cvat_coco.json": {
        "images": [IMAGE],
        "annotations": [
            {"image_id": 3, "bbox": box, "iscrowd": 1, "attributes": {"occluded": False}}
            for box in ([10, 6, 5, 5], [40, 30, 16, 4])
        ],
    },
    "counter.xml": "<CellCounter_Marker_File><Image_Properties><Image_Filename>Counter Window - a.png</Image_Filename>"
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

    mask = np.zeros((64, 96, 3), np.uint8)
    mask[8, 12:14, 0] = 255
    masks = write("masks/001dots.png", mask).parent
    assert read_labels(masks, masks).to_dataframe().to_numpy().tolist() == [
        ["001cell.png", x, 8.5] for x in (12.5, 13.5)
    ]


@pytest.mark.parametrize(
    ("background", "dot", "dtype"),
    [(0, 1, "u1"), (255, 0, "u1"), (0, 1, "u2"), (0, 1, bool), ((0, 0, 0, 0), (0, 0, 0, 255), "u1")],
)
def test_a_dot_mask_may_hold_any_two_values(tmp_path, write, background, dot, dtype):
    write("a.png")
    mask = np.full((64, 96, *np.shape(dot)), background, dtype)
    mask[8, 12] = dot
    assert read_labels(tmp_path, write("a_dots.png", mask)).marks["a.png"].points.tolist() == DOTS[:1]


@pytest.mark.parametrize("dot", [np.ones((2, 2)), np.ones((1, 2)), np.eye(5), [[0, 1, 0], [1, 1, 1], [0, 1, 0]]])
def test_wide_dots_are_not_counted_by_the_pixel(tmp_path, write, refused, dot):
    write("a.png")
    mask = np.zeros((64, 96), np.uint8)
    height, width = np.shape(dot)
    for corner in (10, 20, 30):
        mask[corner : corner + height, corner : corner + width] = dot
    with refused("its dots are wider"):
        read_labels(tmp_path, write("a_dots.png", mask))


def test_lossy_and_resized_dot_masks_are_refused(tmp_path, write, refused):
    write("a.png")
    with refused("JPEG smears"):
        read_labels(tmp_path, write("a_dots.jpg"))
    with refused("made for 48 x 32"):
        read_labels(tmp_path, write("a_dots.png", np.zeros((32, 48), np.uint8)))


@pytest.mark.parametrize(
    ("shape", "first", "second"),
    [("[1, 2]", "0.25 0.25", "0 0"), ("[2, 3]", "0.2 0.2 0 0.25 0.25 2", "0 0 0 0 0 0")],
)
def test_a_yolo_pose_is_its_first_visible_keypoint_or_else_its_box(tmp_path, write, shape, first, second):
    write("a.png")
    write("data.yaml", f"kpt_shape: {shape}")
    write("labels/classes.txt", "1")
    write("labels/a.txt", f"0 0.3 0.3 0.2 0.2 {first}\n0 0.5 0.5 0.2 0.2 {second}")
    read = read_labels(tmp_path, tmp_path / "labels")
    assert np.allclose(read.marks["a.png"].points, [(24, 16), (48, 32)])
    assert read.classes == {"1": 2}


@pytest.mark.parametrize("text", ["names: [a", "- a", "names: a", "names: {a: b}", "kpt_shape: 3", "a: b: c", "\0"])
def test_a_malformed_data_yaml_is_named(tmp_path, write, refused, text):
    write("a.png")
    write("data.yaml", text)
    with refused("data.yaml: "):
        read_labels(tmp_path, write("a.txt", FILES["yolo/a.txt"]))


def test_names_are_found_again_after_an_upload_to_label_studio(tmp_path, write, refused):
    write("plate 1 (2).png")
    write("b.png")
    export = write("export.json", studio_task(*STUDIO, image="/data/upload/1/0a1b2c3d-plate_1_2.png"))
    for labels in (export, write("0a1b2c3d-plate_1_2.txt", FILES["yolo/a.txt"])):
        assert list(read_labels(tmp_path, labels).marks) == ["plate 1 (2).png"]
    with refused("20240506-b.png was not found"):
        read_labels(tmp_path, write("d.csv", "image,x,y\n20240506-b.png,5,5"))


def test_classes_come_from_imagejs_counter_and_label_studios_own_control(tmp_path, write):
    write("a.png")
    results = write("Results.csv", " ,Label,X,Y,Counter,Count\n1,a.png,40,40,0,2\n2,a.png,12,8,1,1\n")
    assert read_labels(tmp_path, results, "1").marks["a.png"].points.tolist() == DOTS[:1]
    dot = {"id": "r", "type": "keypoint", "value": {"x": 50, "y": 50}}
    label = {"id": "r", "type": "labels", "value": {"x": 50, "y": 50, "labels": ["bee"]}}
    assert read_labels(tmp_path, write("export.json", studio_task(dot, label))).classes == {"bee": 1}


def test_exact_repeats_are_kept_and_reported(tmp_path, write):
    write("a.png")
    write("b.png")
    labels = write("d.csv", "image,x,y\na.png,5,5\na.png,5,6\na.png,5,5\na.png,5,5\nb.png,5,5\n")
    summary = str(read_labels(tmp_path, labels))
    assert "5 dots on 2 images" in summary and "Exact repeats of another dot: 2" in summary


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", " ,Area,X,Y,Slice\n"),
        ("a.csv", "x,y,z,count\n"),
        ("a.txt", ""),
        ("a.xml", "<annotation><filename>a.png</filename></annotation>"),
        ("a.geojson", '{"type": "FeatureCollection", "features": []}'),
    ],
)
def test_a_file_without_objects_labels_its_image_as_empty(tmp_path, write, name, content):
    write("a.png")
    assert read_labels(tmp_path, write(name, content)).marks["a.png"].points.shape == (0, 2)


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
    write("a.png")
    write("b.png")
    labels = write("d.csv", "image,x,y,class\na.png,5,5,live\na.png,9,9,dead\nb.png,7,7,DEAD\n")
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
        ("d.csv", "image;x;y\na.png;12,5;5\na.png;1.234,5;7", "line 3: 1.234,5 in column x has its thousands"),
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
        ("d.xml", "<notes/>", "Known formats"),
        ("d.csv", "image,x,y,width,height\na.png,5,5,9,9", "a box's corner or its middle; give boxes as x1,y1,x2,y2"),
        ("d.csv", "image,width,height,x1,y1,x2,y2\na.png,48,32,5,5,9,9", "made for 48 x 32"),
        ("d.csv", "image,x,y,count\na.png,5,5,1\na.png,9,9,3", "line 3: '3' in column count"),
        ("d.csv", "image,x,y,Unit\na.png,5,5,mm", "line 2: 'mm' in column Unit"),
        ("d.csv", "image,x,y,deleted\na.png,5,5,TRUE", "'TRUE' in column deleted"),
        ("d.csv", "image,x,y,z\na.png,5,5,1\na.png,5,5,2", "line 3: the dots of one image differ in column z"),
        ("d.csv", " ,X,Y,Observer\n1,5,5,A\n2,6,5,B", "differ in column Observer"),
        ("d.csv", " ,X,Y,Angle,Length\n1,5,5,0,20", "lines were measured"),
        ("d.csv", "survey id,image,bird,x,y\n,a.png,3,,", "table of counts.*give the .pnt file"),
        ("a.txt", "0 0.5 0.5 0.1 0.1 0.52 0.52", "look like poses"),
        ("a.roi", "Iout", "Measure, and save the results"),
        ("d.json", coco({"iscrowd": 1}), "crowd region"),
        ("d.json", coco({"keypoints": [5, 5, 2]}, info={"contributor": "Label Studio"}), "one keypoint per label"),
        ("d.json", studio_task({"type": "vectorlabels", "value": {}}), "a vector shape is not read"),
        ("d.json", studio_task({"type": "labels", "value": {"labels": ["b"]}}), "label without a shape"),
        ("d.json", json.dumps([{"image": "a.png", "annotation_id": 1}]), "export the full JSON"),
        ("a.json", json.dumps({"shapes": [{"label": "b", "shape_type": "cuboid", "points": DOTS}]}), "a cuboid"),
        ("a.xml", "<annotation><object><polygon/></object></annotation>", "lacks a bndbox"),
        ("a.geojson", json.dumps([feature("LineString", DOTS)]), "LineString annotation is not read"),
        ("a.geojson", json.dumps([feature("Point", [5, 5]) | {"properties": {}}]), "map units"),
        ("a.geojson", json.dumps([feature("Point", [5, 5], classification={"name": "Ignore*"})]), "marks an area"),
        (
            "a.geojson",
            json.dumps([feature("MultiPoint", DOTS), feature("Polygon", [rectangle(0, 0, 60, 60)])]),
            "marks an area",
        ),
        ("a.mat", "nonsense", "a.mat: damaged"),
    ],
)
def test_bad_labels_are_refused_with_the_cause(tmp_path, write, refused, name, content, message):
    write("a.png")
    with refused(message):
        read_labels(tmp_path, write(name, content))


def test_an_image_labelled_twice_and_a_huge_file_are_refused(tmp_path, write, refused, monkeypatch):
    write("a.png")
    write("a.txt", "5 5")
    write("plain.csv", FILES["plain.csv"])
    with refused("labelled twice"):
        read_labels(tmp_path, tmp_path)
    monkeypatch.setattr(readers, "MAX_LABEL_BYTES", 10)
    with refused("over the limit"):
        read_labels(tmp_path, tmp_path / "plain.csv")


@given(st.text("'=+-@a.", min_size=1, max_size=5))
def test_names_stay_text_in_a_spreadsheet_and_come_back(name):
    assert guard(name)[0] not in "=+-@" and unguard(guard(name)) == name
