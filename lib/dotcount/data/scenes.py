"""Generated scenes with known boxes: shaded ellipses under perspective, among clutter that resembles them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageFilter

from dotcount.data.metrics import centres
from dotcount.data.sample import Sample

# Each class's contrast in red, green and blue.
INKS = {"kind A": (0.7, 1.0, 1.2), "kind B": (1.2, 1.0, 0.6), "kind C": (1.2, 0.7, 1.2)}
FINE = 3  # scenes are drawn this many times too large and then shrunk, for smooth edges


@dataclass(frozen=True)
class Scene:
    side: int = 192
    objects: tuple[int, int] = (15, 45)  # fewest and most
    size: float = 16.0  # of a typical object, in pixels
    perspective: float = 0.15  # objects at the top and bottom are exp(∓perspective) times that
    gap: float = 0.8  # the least distance between centres, in object sizes; under 1 they overlap
    contrast: float = -80.0  # grey levels from background to object; negative is dark
    clutter: int = 12  # streaks and specks in the objects' colour
    click_error: float = 0.05  # how far dots lie off-centre, in object sizes
    grey: bool = False
    size_spread: float = 0.15  # the standard deviation of the logarithm of an object's size
    unevenness: float = 1.0  # of the background; 0 is plain
    class_shares: tuple[float, ...] = ()  # of the three inks, if the objects are of several classes


CROWD = Scene(objects=(20, 320), size=8, perspective=0.7, gap=0.55, clutter=25, click_error=0.25)
OBJECTS = Scene()
CLASSES = Scene(class_shares=(0.6, 0.33, 0.07))
ANIMALS = Scene(
    side=256, objects=(40, 70), size=14, perspective=0, gap=1.0, clutter=0, size_spread=0.05, unevenness=0.2
)


def draw_scene(scene: Scene, seed: int) -> Sample:
    random = np.random.default_rng(seed)
    side, background = scene.side * FINE, 128 - scene.contrast / 3 + random.normal(0, 8, 3)
    shading = random.normal(0, 9, (6, 6, 1)) + random.normal(0, 3, (6, 6, 3))
    hills = np.clip(background + scene.unevenness * shading, 0, 255)
    canvas = Image.fromarray(hills.astype(np.uint8)).resize((side, side), Image.Resampling.BICUBIC)
    pen = ImageDraw.Draw(canvas)

    def ink(strength: float, name: str = "kind A") -> tuple[int, ...]:
        return tuple(np.clip(background + scene.contrast * strength * np.array(INKS[name]), 0, 255).astype(int))

    for start in random.uniform(0, side, (scene.clutter, 2)):
        end = start + random.normal(0, scene.size * FINE * random.choice([0.15, 1.5]), 2)
        pen.line([*start, *end], ink(random.uniform(0.5, 1)), round(scene.size * FINE * random.uniform(0.1, 0.25)))

    middles, sizes = _places(scene, random)
    circle, boxes = np.exp(2j * np.pi * np.arange(24) / 24), []
    classes = (
        random.choice(np.array(list(INKS), object), len(sizes), p=scene.class_shares) if scene.class_shares else None
    )
    for n, ((x, y), size) in enumerate(zip(middles, sizes)):
        stretch, strength = random.uniform(1, 1.45), random.uniform(0.7, 1.2)
        rim = size / 2 * (circle.real * stretch + 1j * circle.imag / stretch) * np.exp(1j * random.uniform(0, np.pi))
        for scale, shade in ((1, 1.0), (0.6, 0.75)):
            vertices = (x + 1j * y + scale * rim) * FINE - (0.5 + 0.5j)
            pen.polygon(
                list(zip(vertices.real, vertices.imag)),
                ink(strength * shade, "kind A" if classes is None else classes[n]),
            )
        boxes.append((x + rim.real.min(), y + rim.imag.min(), x + rim.real.max(), y + rim.imag.max()))

    pixels = np.asarray(canvas.reduce(FINE).filter(ImageFilter.GaussianBlur(0.5)), float)
    pixels = pixels + random.normal(0, 4, (scene.side, scene.side, 1))
    if scene.grey:
        pixels = pixels.mean(2, keepdims=True).repeat(3, 2)
    true_boxes = np.clip(np.reshape(boxes, (-1, 4)), 0, scene.side)
    image = pixels.clip(0, 255).astype(np.uint8)
    sample = Sample(f"scene_{seed:03d}.png", image, centres(true_boxes), true_boxes, classes=classes)
    return sample.jittered(random.normal(size=middles.shape) * scene.click_error * sizes[:, None])


def _places(scene: Scene, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Centres and sizes, farthest first. Small objects stand closer together, and half of all in clumps."""
    wanted = int(random.integers(scene.objects[0], scene.objects[1] + 1))
    clumps = random.uniform(0, scene.side, (1 + wanted // 12, 2))
    middles, sizes = np.zeros((0, 2)), np.zeros(0)
    for _ in range(30 * wanted):
        place = random.uniform(0, scene.side, 2)
        if random.random() < 0.5:
            place = random.choice(clumps) + random.normal(0, 1.5 * scene.size, 2)
        nearness = scene.perspective * (2 * place[1] / scene.side - 1)
        size = scene.size * np.exp(nearness + random.normal(0, scene.size_spread))
        free = (np.linalg.norm(middles - place, axis=1) > scene.gap * (sizes + size) / 2).all()
        if free and place.min() > 0 and place.max() < scene.side and random.random() < np.exp(-nearness) / 2:
            middles, sizes = np.vstack([middles, place]), np.append(sizes, size)
        if len(sizes) == wanted:
            break
    order = np.argsort(middles[:, 1])
    return middles[order], sizes[order]


def save_scenes(folder: Path, seeds: range, scene: Scene = OBJECTS, labelled: int | None = None) -> None:
    """Write images/ and dots.csv, as a user would have them: with dots for only the first `labelled`."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    tables = []
    for n, sample in enumerate(draw_scene(scene, seed) for seed in seeds):
        Image.fromarray(sample.image).save(folder / "images" / sample.name)
        if labelled is None or n < labelled:
            dots = pd.DataFrame(sample.points.round(2).tolist() or [(None, None)], columns=["x", "y"])
            dots.insert(0, "image", sample.name)
            tables.append(dots if sample.classes is None else dots.assign(**{"class": pd.Series(sample.classes)}))
    pd.concat(tables or [pd.DataFrame(columns=["image", "x", "y"])]).to_csv(folder / "dots.csv", index=False)
