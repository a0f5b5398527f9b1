"""Dots land on their objects whatever the frame, units and slice of their file, or the file is refused."""

import json

import numpy as np
import pytest
import tifffile
from dotcount import read_labels
from dotcount.formats.orientation import show_pixels, show_points
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps

CLICKS = np.array([(13, 8), (50, 41), (60, 20)])  # pixel indices
DOTS = CLICKS + 0.5
BLANK = np.zeros((64, 96), np.uint8)
MICRONS = {"imagej": True, "metadata": {"unit": "um"}}


def with_orientation(pixels, orientation):
    image = Image.fromarray(pixels)
    image.getexif()[ExifTags.Base.Orientation] = orientation
    return image


def save_turned(folder, orientation):
    """Save a.png with its stored pixel (12, 8) lit. Returns that pixel's middle as shown, and the shown size."""
    pixels = BLANK.copy()
    pixels[8, 12] = 255
    image = with_orientation(pixels, orientation)
    image.save(folder / "a.png", exif=image.getexif())
    shown = ImageOps.exif_transpose(image)
    return (np.argwhere(np.asarray(shown))[0, ::-1] + 0.5).tolist(), shown.size


def points(labels, **options):
    (marks,) = read_labels(labels.parent, labels, **options).marks.values()
    return marks.points


def results(coordinates, area="0"):
    return " ,Area,X,Y\n" + "".join(f"{n},{area},{x:.3f},{y:.3f}\n" for n, (x, y) in enumerate(coordinates, start=1))


def cell_counter(*markers):
    rows = [
        f"<Marker><MarkerX>{x}</MarkerX><MarkerY>{y}</MarkerY><MarkerZ>{z}</MarkerZ></Marker>" for x, y, z in markers
    ]
    return f"<CellCounter_Marker_File><Marker_Type>{''.join(rows)}</Marker_Type></CellCounter_Marker_File>"


def qupath(*markers):
    geometries = [{"type": "Point", "coordinates": [x, y], "plane": {"c": -1, "z": z, "t": 0}} for x, y, z in markers]
    properties = {"objectType": "annotation"}
    return json.dumps([{"type": "Feature", "geometry": one, "properties": properties} for one in geometries])


def coco(dot, size, **more):
    image = {"id": 1, "file_name": "a.png", "width": size[0], "height": size[1]}
    box = [dot[0] - 2, dot[1] - 2, 4, 4]
    return json.dumps({"images": [image], "annotations": [{"image_id": 1, "bbox": box}], **more})


@given(orientation=st.integers(1, 8), x=st.integers(0, 95), y=st.integers(0, 63))
def test_points_and_pixels_turn_as_pillow_turns_an_image(orientation, x, y):
    pixels = BLANK.copy()
    pixels[y, x] = 255
    shown = ImageOps.exif_transpose(with_orientation(pixels, orientation))
    assert np.array_equal(show_pixels(pixels, orientation), shown)
    (point,) = show_points(np.array([(x, y)]) + 0.5, orientation, np.array(shown.size))
    assert shown.getpixel(point.astype(int).tolist()) == 255


@pytest.mark.parametrize("orientation", range(1, 9))
def test_dots_from_programs_that_ignore_exif_turn_with_their_image(tmp_path, write, orientation):
    shown, _ = save_turned(tmp_path, orientation)
    files = {
        "Results.csv": results([(12, 8)]),
        "a.xml": cell_counter((12, 8, 1)),
        "a.csv": "index,axis-0,axis-1\n0,8,12",
        "a.geojson": qupath((12.5, 8.5, 0)),
        "survey.pnt": json.dumps({"classes": [], "points": {"a.png": {"b": [{"x": 12.5, "y": 8.5}]}}}),
        "survey.csv": "survey id,image,class,x,y\n,a.png,b,12.5,8.5",
    }
    for name, text in files.items():
        assert points(write(name, text)).tolist() == [shown], name


def test_the_size_or_the_program_settles_the_frame_of_coco(tmp_path, write):
    shown, shown_size = save_turned(tmp_path, orientation=6)
    for text in (
        coco(shown, shown_size),
        coco((12.5, 8.5), (96, 64)),
        coco(shown, (96, 64), info={"contributor": "Label Studio"}),
    ):
        assert points(write("coco.json", text)).tolist() == [shown]


def test_a_frame_that_nothing_settles_is_refused(tmp_path, write, refused):
    save_turned(tmp_path, orientation=3)
    for name, text in {"coco.json": coco((12, 8), (96, 64)), "a.txt": "12\t8", "a.csv": "X,Y\n12,8"}.items():
        with refused("before or after the turn"):
            points(write(name, text))
    assert points(write("a.csv", "image,X,Y\na.png,12,8")).tolist() == [[12, 8]]


@pytest.mark.parametrize(
    ("tags", "coordinates", "area"),
    [
        (MICRONS | {"resolution": (2, 2)}, CLICKS / 2, "0.000"),
        (MICRONS | {"resolution": (2, 2)}, CLICKS / 2, "0"),  # a spreadsheet has dropped the decimals
        (MICRONS | {"resolution": (0.5, 0.25)}, CLICKS * (2, 4), "0"),
        (MICRONS | {"resolution": (2, 2), "metadata": {"unit": "um", "xorigin": 8}}, (CLICKS - (8, 0)) / 2, "0.000"),
        ({"resolution": (20_000, 20_000), "resolutionunit": "CENTIMETER"}, CLICKS / 2, "0.000"),  # shown in microns
        ({"resolution": (100, 100), "resolutionunit": "CENTIMETER"}, CLICKS / 100, "0.000"),
        ({"resolution": (300, 300), "resolutionunit": "INCH"}, CLICKS, "0"),  # the scale was removed
        ({"resolution": (72, 72), "resolutionunit": "INCH"}, CLICKS, "0"),
    ],
)
def test_imagejs_units_become_pixels(tmp_path, write, tags, coordinates, area):
    tifffile.imwrite(tmp_path / "a.tif", BLANK, **tags)
    assert np.allclose(points(write("Results.csv", results(coordinates, area))), DOTS)


@pytest.mark.parametrize(
    ("pixels_per_unit", "name", "text", "message"),
    [
        (1, "Results.csv", results(CLICKS * 0.9, area="0.000"), "calibrated units, whose scale a.tif does not store"),
        (1, "Results.csv", results(CLICKS / 4), "fill only a corner"),
        (40_000, "Results.csv", results(CLICKS / 40_000, area="0.000"), "steps of 40 pixels"),
        (1.1, "Results.csv", results(CLICKS), "pixels or calibrated units"),
        (2, "a.txt", "6.5000\t4.0000\n25.0000\t20.5000", "pixels or calibrated units"),
        (0.5, "a.csv", "X,Y\n26,16\n120,40", "pixels or calibrated units"),
    ],
)
def test_units_that_nothing_settles_are_refused(tmp_path, write, refused, pixels_per_unit, name, text, message):
    tifffile.imwrite(tmp_path / "a.tif", BLANK, resolution=(pixels_per_unit, pixels_per_unit), **MICRONS)
    with refused(message):
        points(write(name, text))


def test_headings_can_say_that_a_table_is_in_pixels(tmp_path, write):
    tifffile.imwrite(tmp_path / "a.tif", BLANK, resolution=(1.1, 1.1), **MICRONS)
    assert np.allclose(points(write("Results.csv", results(CLICKS).replace("X,Y", "X_px,Y_px"))), DOTS)
    assert points(write("a.csv", "x,y\n13,8")).tolist() == [[13, 8]]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("Results.csv", " ,X,Y,Slice\n1,13,8,1\n2,50,41,2\n"),
        ("Results.csv", " ,X,Y,Frame\n1,13,8,1\n2,50,41,2\n"),
        ("a.xml", cell_counter((13, 8, 1), (50, 41, 2))),
        ("a.geojson", qupath((13.5, 8.5, 0), (50.5, 41.5, 1))),
    ],
)
def test_only_the_dots_of_the_chosen_slice_are_read(tmp_path, write, refused, name, text):
    tifffile.imwrite(tmp_path / "a.tif", np.stack([BLANK] * 3), imagej=True, metadata={"axes": "ZYX"})
    labels = write(name, text)
    for channel in (0, 1):
        assert np.array_equal(points(labels, channel=channel), DOTS[[channel]])
    assert "1 dots on other slices" in str(read_labels(tmp_path, labels, channel=0))
    with refused("slice 3 of a.tif, which has no dots"):
        points(labels, channel=2)
    with refused("lie on 2 slices.*--channel"):
        points(labels)


def test_dots_placed_on_one_channel_serve_for_another(tmp_path, write):
    tifffile.imwrite(tmp_path / "a.tif", np.stack([BLANK] * 2), imagej=True, metadata={"axes": "CYX"})
    assert np.array_equal(points(write("a.xml", cell_counter((13, 8, 1))), channel=1), DOTS[:1])
