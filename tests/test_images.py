import tracemalloc

import numpy as np
import pytest
import tifffile
from dotcount.formats import images, tiff
from dotcount.formats.images import find_images, image_geometry, open_image, read_image
from dotcount.formats.pixels import as_image, missing
from imagecodecs import png_encode
from PIL import Image, ImageOps

RGB = np.random.default_rng(0).integers(0, 255, (40, 50, 3), np.uint8)


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA", "CMYK"])
@pytest.mark.parametrize("suffix", [".png", ".TIF"])
def test_every_colour_mode_reads_as_a_viewer_shows_it(tmp_path, mode, suffix):
    image = Image.fromarray(RGB).convert("RGB" if (mode, suffix) == ("CMYK", ".png") else mode)
    image.save(path := tmp_path / f"a{suffix}")
    assert (read_image(path) == np.asarray(image.convert("RGB"))).all()


def test_sixteen_bits_are_kept(tmp_path, write):
    deep = RGB.astype(np.uint16) * 15
    tifffile.imwrite(tmp_path / "a.tif", deep[..., 0], byteorder=">")
    assert (read_image(tmp_path / "a.tif")[..., 2] == deep[..., 0]).all()
    assert (read_image(write("a.png", bytes(png_encode(deep)))) == deep).all()


def test_transparent_black_is_not_a_dark_object(write):
    assert read_image(write("a.png", np.zeros((20, 20, 4), np.uint8))).min() == 255


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
def test_exif_orientation_is_applied(tmp_path, suffix):
    (exif := Image.Exif())[274] = 6
    Image.fromarray(RGB).save(path := tmp_path / f"a{suffix}", exif=exif)
    assert read_image(path).shape == (50, 40, 3) and image_geometry(path) == (40, 50, 6)


@pytest.mark.parametrize("how", [{"imagej": True}, {"photometric": "minisblack", "tile": (16, 16)}])
def test_a_stack_is_refused_until_a_channel_is_named(tmp_path, refused, how):
    tifffile.imwrite(path := tmp_path / "a.tif", stack := np.stack([RGB[..., 0] // n for n in range(1, 6)]), **how)
    for channel in (None, 5):
        with refused(r"\(5, 40, 50\).*--channel"):
            read_image(path, channel)
    assert (read_image(path, 3)[..., 0] == stack[3]).all()


@pytest.mark.parametrize("planar", [False, True])
def test_a_tiled_tiff_is_read_by_the_window(tmp_path, planar):
    pixels = np.moveaxis(RGB, 2, 0) if planar else RGB
    tifffile.imwrite(
        tmp_path / "a.tif", pixels, photometric="rgb", planarconfig=1 + planar, tile=(16, 16), compression="lzw"
    )
    image = open_image(tmp_path / "a.tif")
    assert not isinstance(image, np.ndarray) and (image[5:30, 20:99] == RGB[5:30, 20:]).all()


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_a_cut_off_file_is_named(write, refused, name):
    path = write(name, write(name, RGB).read_bytes()[:1200])
    with refused(f"{name}.*truncated or damaged"):
        read_image(path)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_too_many_pixels_are_refused(write, refused, monkeypatch, name):
    monkeypatch.setattr(images, "MAX_PIXELS", 1000)
    monkeypatch.setattr(tiff, "MAX_PIXELS", 1000)
    with refused("50 x 40 is over the limit"):
        open_image(write(name, RGB))


def test_stray_files_are_not_images(tmp_path, write):
    for name in ("._a.jpg", "Thumbs.db", "__MACOSX/a.jpg", ".cache/b.png"):
        write(name, b"junk")
    write("deep/A.JPG")
    (tmp_path / "deep/loop").symlink_to(tmp_path)
    assert list(find_images(tmp_path)) == ["deep/A.JPG"]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("how", [{}, {"tile": (16, 16)}])
def test_a_turned_grey_tiff_reads_as_a_viewer_shows_it(tmp_path, orientation, how):
    tifffile.imwrite(tmp_path / "a.tif", RGB[..., 0], extratags=[(274, "H", 1, orientation)], **how)
    stored = Image.fromarray(RGB[..., 0])
    stored.getexif()[274] = orientation
    assert np.array_equal(read_image(tmp_path / "a.tif")[..., 1], ImageOps.exif_transpose(stored))


def test_cmyk_in_a_jpeg_compressed_tiff_keeps_its_colour(tmp_path):
    Image.new("RGB", (48, 32), (20, 120, 230)).convert("CMYK").save(tmp_path / "a.tif", compression="jpeg")
    assert np.allclose(read_image(tmp_path / "a.tif"), (20, 120, 230), atol=2)


def test_an_inverted_16_bit_tiff_reads_as_shown(tmp_path):
    deep = RGB[..., 0].astype(np.uint16) * 16
    tifffile.imwrite(tmp_path / "a.tif", deep, photometric="miniswhite")
    assert (read_image(tmp_path / "a.tif")[..., 0] == 65535 - deep).all()


@pytest.mark.parametrize(
    "tags",
    [
        {"photometric": "rgb", "extrasamples": ["unspecified"]},
        {"photometric": "rgb", "extrasamples": ["unassalpha"]},
        {"photometric": "rgb", "extrasamples": ["unassalpha"], "tile": (16, 16)},
        {"photometric": "minisblack", "planarconfig": "contig"},
    ],
)
def test_a_fourth_band_is_left_out_unless_it_is_picked(tmp_path, tags):
    infrared = RGB[::-1, :, 0]
    tifffile.imwrite(path := tmp_path / "a.tif", np.dstack([RGB, infrared]), **tags)
    pixels = open_image(path)[:, :]
    assert (pixels == RGB).all() and not missing(pixels).any()
    assert (read_image(path, channel=3)[..., 0] == infrared).all()


@pytest.mark.parametrize("how", [{}, {"tile": (16, 16)}])
def test_pixels_without_data_are_masked(tmp_path, write, how):
    hole = np.zeros(RGB.shape[:2], bool)
    hole[5:9, 20:30] = True
    grey = np.where(hole, 7777, RGB[..., 0].astype(np.uint16))
    tifffile.imwrite(tmp_path / "tag.tif", grey, extratags=[(42113, "s", 0, "7777")], **how)
    tifffile.imwrite(tmp_path / "nan.tif", np.where(hole, np.nan, grey), **how)
    with_alpha = np.dstack([RGB, np.where(hole, 0, 255).astype(np.uint8)])
    tifffile.imwrite(tmp_path / "alpha.tif", with_alpha, **how)
    write("alpha.png", with_alpha)
    for path in tmp_path.iterdir():
        assert (missing(open_image(path)[:, :]) == hole).all(), path
    for array in (np.ma.masked_equal(grey, 7777), np.where(hole, -9999.0, grey), np.where(hole, -3.4e38, grey)):
        assert (missing(as_image(array)) == hole).all()


def test_two_channels_are_not_taken_for_grey_and_alpha(refused):
    with refused("--channel"):
        as_image(RGB[..., :2])


def test_no_image_in_a_folder_is_passed_over_unnamed(tmp_path, write, refused, capsys):
    tifffile.imwrite(tmp_path / "a.svs", RGB, tile=(16, 16))
    write("b.pnm", RGB)
    write("b.nd2", b"the original of an export")
    write("c.czi", b"ZISRAWFILE")
    found = find_images(tmp_path)
    assert list(found) == ["a.svs", "b.pnm", "c.czi"] and "b.nd2" in capsys.readouterr().err
    assert (read_image(found["a.svs"]) == RGB).all() and (read_image(found["b.pnm"]) == RGB).all()
    with refused("c.czi.*export it as TIFF"):
        open_image(found["c.czi"])


def test_transparency_costs_little_memory(write, monkeypatch):
    pixels = np.full((1000, 1000, 4), 255, np.uint8)
    pixels[0, 0] = 0
    path = write("a.png", pixels)
    monkeypatch.setattr(images, "STRIP_PIXELS", 20_000)
    tracemalloc.start()
    image = open_image(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert missing(image).sum() == 1 and peak < 1.5 * pixels.nbytes


def test_running_out_of_memory_is_not_called_damage(write, refused, monkeypatch):
    def no_memory(*arguments):
        raise MemoryError

    path = write("a.png", RGB)
    monkeypatch.setattr(Image.Image, "convert", no_memory)
    with refused("a.png: ran out of memory"):
        open_image(path)
