import json

import numpy as np
import pytest
import tifffile
from dotcount.formats.region_files import region_of
from PIL import Image

INSIDE = np.zeros((64, 96), bool)
INSIDE[5:30, 10:40] = True
SQUARE = {"label": "tray", "shape_type": "rectangle", "points": [[0, 0], [20, 20]]}


def painted(inside, outside):
    return np.where(INSIDE[..., None], inside, outside).astype(np.uint8).squeeze()


def labelme(*shapes):
    return json.dumps({"shapes": shapes, "imageWidth": 96, "imageHeight": 64})


@pytest.mark.parametrize(
    ("inside", "outside"),
    [
        (255, 0),
        (1, 0),
        ((255, 0, 0), (0, 0, 0)),
        ((255, 255, 255, 255), (0, 0, 0, 255)),
        ((255, 255, 255, 255), (0, 0, 0, 0)),
        ((0, 0, 0, 255), (255, 255, 255, 0)),
        ((255, 0, 0, 100), (255, 255, 255, 0)),
        ((255, 255), (255, 0)),
    ],
)
def test_a_mask_is_what_was_painted(write, inside, outside):
    pixels = painted(inside, outside)
    for source in (pixels, write("mask.png", pixels), write("mask.tif", pixels)):
        assert np.array_equal(region_of(source).inside, INSIDE)


def test_a_mask_is_read_by_its_stored_values(tmp_path):
    values, inverting = painted(255, 0), np.arange(255, -1, -1)
    tifffile.imwrite(tmp_path / "white_is_zero.tif", values, photometric="miniswhite")
    tifffile.imwrite(tmp_path / "lut.tif", values, colormap=np.tile(inverting * 256, (3, 1)).astype(np.uint16))
    tifffile.imwrite(tmp_path / "nan.tif", np.where(INSIDE, 1, np.nan))
    tifffile.imwrite(tmp_path / "no_data.tif", np.where(INSIDE, 1.0, -9999), extratags=[(42113, "s", 0, "-9999")])
    tifffile.imwrite(tmp_path / "turned.tif", np.rot90(values), extratags=[(274, "H", 1, 6)])
    Image.fromarray(values).save(tmp_path / "lossy.jpg")
    for name, indices, greys in (("lut.png", values, inverting), ("white_first.png", painted(0, 1), [255, 0])):
        image = Image.fromarray(indices)
        image.putpalette(np.repeat(greys, 3).tolist())
        image.save(tmp_path / name)
    for file in tmp_path.iterdir():
        assert np.array_equal(region_of(file).inside, INSIDE), file.name


def test_a_mask_without_an_outside_is_refused(write, refused):
    with refused("no part of the mask is 0"):
        region_of(write("mask.png", painted((255, 0, 0), (255, 255, 255))))


def test_labelme_circles_are_part_of_the_region(write, refused):
    circle = {"label": "dish", "shape_type": "circle", "points": [[60, 32], [80, 32]]}
    region = region_of(write("region.json", labelme(SQUARE, circle)))
    probes = np.array([(10, 10), (60, 32), (74, 46), (75, 47)])
    assert region.contains(probes).tolist() == [True, True, True, False]
    with refused("is for 96 x 64, the image 192 x 128"):
        region.bounds(192, 128)


def test_a_polygons_corners_may_be_numbered_and_named(write):
    region = region_of(write("region.csv", "corner;name;X;Y\n1;dish;0;0\n2;dish;20,5;0\n;;;\n3;dish;0;20\n"))
    assert region.parts["dish"].area(96, 64) == 20.5 * 20 / 2


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("r.csv", "image,x,y\na.png,0,0\na.png,9,0\na.png,0,9", "no region for an array"),
        ("r.csv", "shape,x,y\nA,0,0\nA,9,0\nA,0,9\nB,20,0\nB,29,0\nB,20,9", "column shape.*several polygons"),
        ("r.csv", "x,y\n0,0\n9,0\n0,9\n\n20,0\n29,0\n20,9", "blank rows.*several polygons"),
        ("r.csv", " ,X,Y\n1,0,0\n2,9,0\n3,0,9", "calibrated units"),
        ("r.csv", "x,y\n0,0\n9,9", "three corners"),
        ("r.txt", "0 0.5 0.5 0.1 0.1", "a region is a mask image"),
        ("r.json", labelme(SQUARE, SQUARE | {"shape_type": "line"}), "the line 'tray' is no area"),
        ("r.json", "[]", "not a LabelMe file"),
    ],
)
def test_a_region_that_could_be_misread_is_refused(write, refused, name, content, message):
    with refused(message):
        region_of(write(name, content))
