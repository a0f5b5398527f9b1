import json

import dotcount
import numpy as np
import pandas as pd
import pytest
import tifffile
from dotcount.counter.inputs import read_samples
from dotcount.data.scenes import OBJECTS, draw_scene
from dotcount.formats.calibration import read_calibration
from dotcount.formats.readers.outlines import read_corners
from dotcount.formats.region_files import region_of
from dotcount.formats.regions import region_from_bytes, region_to_bytes
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

NAMES = [f"scene_{n}.png" for n in range(100, 105)]
CUTS = dict(zip(NAMES, (40, 70, 96, 120, 150)))  # each image's own border between two regions
SCENE = draw_scene(OBJECTS, 100)


def strip(x1, x2):
    return [(x1, 0), (x2, 0), (x2, 192), (x1, 192)]


def halves(name):
    return {"1": strip(0, CUTS[name]), "2": strip(CUTS[name], 192)}


def features(polygons, **properties):
    return [
        {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [[*ring, ring[0]]]}}
        | {"properties": {"name": name, **properties}}
        for name, ring in polygons.items()
    ]


def corners_csv(names):
    rows = [f"{name},{part},{x},{y}\n" for name in names for part, ring in halves(name).items() for x, y in ring]
    return "image,region,x,y\n" + "".join(rows)


def save_geotiff(path, keys, scale=0.5, corner=(500_000, 4_000_000)):
    directory = [1, 1, 0, len(keys)] + [number for key, value in keys.items() for number in (key, 0, 1, value)]
    tags = [(33550, "d", 3, (scale, scale, 0)), (33922, "d", 6, (0, 0, 0, *corner, 0))]
    path.parent.mkdir(exist_ok=True)
    tifffile.imwrite(path, SCENE.image, extratags=[*tags, (34735, "H", len(directory), directory)])
    return path


@pytest.mark.parametrize("kind", ["csv", "masks", "labelme", "qupath"])
def test_each_image_is_counted_and_scored_in_its_own_named_regions(counter, images, tmp_path, write, kind):
    source = write("regions.csv", corners_csv(NAMES)) if kind == "csv" else tmp_path / "regions"
    for name in NAMES:
        stem = f"regions/{name[:-4]}"
        if kind == "masks":
            write(f"{stem}_mask.png", np.tile(1 + (np.arange(192) >= CUTS[name]), (192, 1)).astype(np.uint8))
        elif kind == "labelme":
            write(f"{stem}.json", json.dumps({"shapes": [{"label": n, "points": p} for n, p in halves(name).items()]}))
        elif kind == "qupath":
            write(f"{stem}.geojson", json.dumps(features(halves(name), objectType="annotation")))
    counted = counter.predict_folder(images, tmp_path / "out", region=source, overlays=False)
    regions, objects = counted.regions(), counted.objects()
    assert list(regions) == ["image", "region", "area", "count", "area_unit"]
    assert regions.query("region == '1'").area.tolist() == [192 * cut for cut in CUTS.values()]
    assert ((objects.x < objects.image.map(CUTS)) == (objects.region == "1")).all()
    assert (
        regions["count"].tolist()
        == objects.groupby(["image", "region"])
        .size()
        .reindex(pd.MultiIndex.from_frame(regions[["image", "region"]]), fill_value=0)
        .tolist()
    )
    dots, scored = pd.read_csv(tmp_path / "dots.csv"), dotcount.Evaluation(counted.folder, tmp_path / "dots.csv")
    assert scored.regions.query("region == '1'").true.sum() == (dots.x < dots.image.map(CUTS)).sum()
    assert scored.figures["region_count_error"] < 15


def test_an_image_without_a_region_is_not_counted_and_a_changed_region_is(counter, images, tmp_path, write, capsys):
    counted = counter.predict_folder(images, tmp_path / "out", region=write("r.csv", corners_csv(NAMES[:4])))
    assert list(counted.failed) == NAMES[4:] and "no region for it" in counted.failed[NAMES[4]]
    changed = write("r.csv", corners_csv(NAMES).replace(",40,", ",50,"))
    counted = counter.predict_folder(images, tmp_path / "out", region=changed)
    assert "3 of 5 images were counted already" in capsys.readouterr().err
    assert counted.regions().area[0] == 50 * 192 and len(counted.to_dataframe()) == 5


def test_the_region_file_is_not_replaced_by_the_table_of_that_name(counter, images, tmp_path, write, refused):
    with refused("move it"):
        counter.predict_folder(images, tmp_path, region=write("regions.csv", corners_csv(NAMES)), overwrite=True)
    counter.predict_folder(images, tmp_path, overwrite=True)
    assert (tmp_path / "regions.csv").read_text() == corners_csv(NAMES)


def test_fit_takes_each_images_own_labelled_part(images, tmp_path, write, refused):
    rows = "".join(f"scene_100.png,{n},{x},{y}\n" for n in (0, 120) for x, y in strip(n, n + 40))
    samples = read_samples(images, tmp_path / "dots.csv", None, None, write("r.csv", "image,region,x,y\n" + rows))
    assert [sample.size.tolist() for sample in samples] == [[40, 192]] * 2 + [[192, 192]] * 4
    with refused("not found: scene_1O0.png"):
        read_samples(
            images, tmp_path / "dots.csv", None, None, write("r.csv", corners_csv(NAMES).replace("100", "1O0"))
        )


def test_an_object_in_two_regions_counts_once_in_the_total(counter):
    result = counter.predict(SCENE.image, region={"all": strip(0, 192), "left": strip(0, 96)})
    assert result.region_counts()["count"].tolist() == [result.count, np.sum(result.points[:, 0] < 96)]
    assert set(result.to_dataframe().region) == {"all", "all; left"}


@given(st.lists(st.tuples(st.integers(0, 192), st.integers(0, 192)), min_size=1), st.integers(1, 191))
def test_neighbouring_regions_share_out_every_point_and_survive_saving(points, cut):
    mask = np.tile(1 + (np.arange(192) >= cut), (192, 1))
    for source in ({"a": strip(0, cut), "b": strip(cut, 192)}, {"a": mask == 1, "b": mask == 2}):
        region = region_from_bytes(region_to_bytes(region_of(source)), "")
        assert (sum(region.members(np.array(points, float)).values()) == 1).all()
        assert region.fingerprint == region_of(source).fingerprint


def test_a_soft_edge_names_no_regions():
    mask = np.asarray(Image.fromarray(255 * np.tri(40, dtype=np.uint8)).resize((96, 64)))
    assert not region_of(mask).parts


def test_a_hole_is_outside(write):
    geometry = {"type": "Polygon", "coordinates": [[(0, 0), (60, 0), (60, 60), (0, 60)], [(9, 9), (29, 9), (9, 29)]]}
    region = region_of(write("r.geojson", json.dumps({"type": "Feature", "geometry": geometry})), write("a.png"))
    assert region.area(96, 64) == 3400 and region.contains(np.array([(12, 12), (40, 40)])).tolist() == [False, True]
    assert not region.window(0, 0, 60, 60)[12, 12]


def test_a_maps_objects_regions_and_areas_are_in_its_coordinates(counter, tmp_path, write, refused):
    save_geotiff(tmp_path / "maps/a.tif", {1024: 1, 3072: 32633, 3076: 9001})
    write("maps/plain.png", SCENE.image)
    counted = counter.predict_folder(tmp_path / "maps", tmp_path / "out", geojson=True)
    objects = counted.objects().set_index("image")
    on_map = objects.loc["a.tif"]
    expected = (500_000, 4_000_000) + on_map[["x", "y"]].to_numpy() * (0.5, -0.5)
    assert np.allclose(on_map[["map_x", "map_y"]], expected, rtol=0, atol=0.01)
    assert objects.loc["plain.png"].map_x.isna().all()
    written = json.loads((tmp_path / "out/geojson/a.tif.map.geojson").read_text())
    assert "32633" in written["crs"]["properties"]["name"] and len(written["features"]) == len(on_map)

    west = [(500_000 + x / 2, 4_000_000 - y / 2) for x, y in strip(0, 96)]
    plots = {"type": "FeatureCollection", "crs": written["crs"], "features": features({"west": west})}
    (row,) = counter.predict(tmp_path / "maps/a.tif", write("p.geojson", json.dumps(plots))).region_counts().values
    assert row.tolist() == ["west", 48 * 96, (on_map.x < 96).sum(), "m^2"]
    with refused("export it in EPSG:32633"):
        counter.predict(tmp_path / "maps/a.tif", write("p.geojson", json.dumps(plots).replace("32633", "3857")))


def test_pixel_sizes(tmp_path):
    def area(**options):
        tifffile.imwrite(tmp_path / "a.tif", SCENE.image[..., 0], **options)
        calibration = read_calibration(tmp_path / "a.tif")
        return round(calibration.pixel_area, 6), calibration.area_unit

    assert area(imagej=True, resolution=(4, 4), metadata={"unit": "micron"}) == (0.0625, "um^2")
    assert area(ome=True, metadata={"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}) == (0.25, "um^2")
    assert area(resolution=(20_000, 20_000), resolutionunit="CENTIMETER") == (0.25, "um^2")
    assert area(resolution=(300, 300), resolutionunit="INCH") == area() == (1, "px^2")
    degrees = save_geotiff(tmp_path / "b.tif", {1024: 2, 2048: 4326}, scale=1e-5, corner=(10, 60))
    assert read_calibration(degrees).pixel_area == pytest.approx(1.1141 * 0.558, rel=1e-3)  # a degree's km there
    middles = save_geotiff(tmp_path / "c.tif", {1024: 1, 1025: 2, 3072: 32633})
    assert read_calibration(middles).to_map(np.array([(0.5, 0.5)])).tolist() == [[500_000, 4_000_000]]


@pytest.mark.parametrize("orientation", [1, 6, 7])
def test_qupaths_geojson_reads_back_as_the_objects(counter, tmp_path, orientation):
    (exif := Image.Exif())[274] = orientation
    Image.fromarray(SCENE.image[:150]).save(tmp_path / "a.png", exif=exif)
    objects = counter.predict_folder(tmp_path / "a.png", tmp_path / "out", geojson=True).objects()
    marks = dotcount.read_labels(tmp_path / "a.png", tmp_path / "out/geojson/a.png.geojson").marks["a.png"]
    assert np.allclose(marks.boxes, objects[["x1", "y1", "x2", "y2"]], atol=0.02)


@pytest.mark.parametrize(("mask", "source"), [("masks/scene_100.png", "masks"), ("scene_100_mask.png", "")])
def test_masks_among_the_images_are_not_counted(counter, images, tmp_path, write, mask, source):
    write(f"images/{mask}", np.tri(192, dtype=np.uint8))
    counted = counter.predict_folder(images, tmp_path / "out", region=images / source, overlays=False)
    assert counted.to_dataframe().image.tolist() == NAMES[:1] and list(counted.failed) == NAMES[1:]


def test_someone_elses_geojson_folder_is_left_alone(counter, images, tmp_path, write, refused):
    theirs = write("out/geojson/scene_100.png.geojson", "mine")
    counter.predict_folder(images, tmp_path / "out")
    counter.predict_folder(images, tmp_path / "out", overwrite=True)
    with refused("has a geojson already"):
        counter.predict_folder(images, tmp_path / "out", geojson=True)
    assert theirs.read_text() == "mine"


@pytest.mark.parametrize("start", range(4))
def test_two_polygons_with_nothing_between_them_are_refused(start, write, refused):
    square = np.array([(0, 0), (20, 0), (20, 20), (0, 20)])
    corners = np.vstack([square + 5, np.roll(square, start, axis=0) + (50, 30)])
    path = write("region.csv", "x,y\n" + "\n".join(f"{x},{y}" for x, y in corners))
    with refused("crosses itself.*its own name"):
        read_corners(path)


def test_a_slip_of_the_hand_is_no_second_polygon(write):
    path = write("region.csv", "x,y\n5,5\n60,5\n60,50\n5,50\n6,3\n")
    assert read_corners(path)[None].area(96, 64) == pytest.approx(55 * 45, rel=0.02)
