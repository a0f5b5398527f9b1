import os
import subprocess
import sys

import dotcount
import numpy as np
import pytest
import torch
from dotcount.counter.fitting import fit_samples
from dotcount.counter.stages import Recipes
from dotcount.crowd.model import CrowdRecipe
from dotcount.data.scenes import CROWD, OBJECTS, draw_scene, save_scenes
from dotcount.detector.recipe import DetectorRecipe
from hypothesis import settings
from PIL import Image

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def scenes():
    return [draw_scene(OBJECTS, seed) for seed in range(12)]


@pytest.fixture(scope="session")
def counter(scenes):
    recipe = DetectorRecipe().lasting(200)
    return fit_samples(
        scenes, method="auto", object_size=None, seed=0, device=torch.device("cpu"), recipes=Recipes(recipe)
    )


@pytest.fixture(scope="session")
def crowd_counter():
    crowds, recipes = [draw_scene(CROWD, seed) for seed in range(6)], Recipes(crowd=CrowdRecipe().lasting(300))
    return fit_samples(crowds, method="crowd", object_size=None, seed=0, device=torch.device("cpu"), recipes=recipes)


@pytest.fixture(scope="session")
def model_file(counter, tmp_path_factory):
    counter.save(path := tmp_path_factory.mktemp("model") / "model.safetensors")
    return path


@pytest.fixture
def images(tmp_path):
    """Five unseen scenes, with their labels beside the folder in dots.csv."""
    save_scenes(tmp_path, range(100, 105))
    return tmp_path / "images"


@pytest.fixture
def write(tmp_path):
    """Write text, bytes, or (given nothing) a plain 96 x 64 image, under the test's folder."""

    def write(name, content=None):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        if content is None or isinstance(content, np.ndarray):
            Image.fromarray(np.full((64, 96, 3), 200, np.uint8) if content is None else content).save(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def python():
    def run(*arguments, **environment):
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, timeout=300)

    return run


@pytest.fixture
def refused():
    return lambda pattern: pytest.raises(dotcount.InputError, match=pattern)
