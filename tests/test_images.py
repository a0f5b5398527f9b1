import numpy as np
import pytest
import tifffile
from dotcount.data import images
from dotcount.formats.images import find_images, image_geometry, open_image, read_image
from imagecodecs import png_encode
from PIL import Image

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
    with refused("50 x 40 is over the limit"):
        open_image(write(name, RGB))


def test_stray_files_are_not_images(tmp_path, write):
    for name in ("._a.jpg", "Thumbs.db", "__MACOSX/a.jpg", ".cache/b.png"):
        write(name, b"junk")
    write("deep/A.JPG")
    (tmp_path / "deep/loop").symlink_to(tmp_path)
    assert list(find_images(tmp_path)) == ["deep/A.JPG"]
