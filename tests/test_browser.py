"""The widget in a real JupyterLab on 127.0.0.1, driven through Chromium."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time

import dotcount
import nbformat
import numpy as np
import pandas as pd
import pytest
from dotcount.data.scenes import save_scenes
from PIL import Image

CHROMIUM = os.environ.get("DOTCOUNT_CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="the widget's tests in JupyterLab need `chromium` on the PATH")
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]
NO_NEWS = {"fetchNews": "false", "checkForUpdates": False}
TARGETS = np.array([(150, 140), (2210, 901), (1203, 1702)])  # single red pixels of a large, EXIF-turned image
IS_SHARP_AT = """([x, y]) => {
  const { factor, corner, bitmap } = document.querySelector(".dotcount").editor.picture.layers[1] ?? {};
  return factor === 1 && x > corner[0] && x < corner[0] + bitmap.width && y > corner[1] && y < corner[1] + bitmap.height
}"""
# The middle of the red pixel that is drawn nearest to a place on the page.
FIND_RED = """([nearX, nearY]) => {
  const canvas = document.querySelector(".dc-frame canvas"), box = canvas.getBoundingClientRect();
  const { data, width } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  let [sumX, sumY, total] = [0, 0, 0];
  for (let n = 0; n < data.length / 4; n++) {
    const x = box.left + ((n % width) + 0.5) * box.width / width;
    const y = box.top + (Math.floor(n / width) + 0.5) * box.height / canvas.height;
    const red = data[4 * n] - data[4 * n + 1];
    if (red < 20 || Math.hypot(x - nearX, y - nearY) > 80) continue;
    [sumX, sumY, total] = [sumX + red * x, sumY + red * y, total + red];
  }
  return total ? [sumX / total, sumY / total] : null;
}"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """A browser, JupyterLab's address and the folder that it serves."""
    from playwright.sync_api import sync_playwright

    home, root, token = tmp_path_factory.mktemp("jupyter"), tmp_path_factory.mktemp("lab"), secrets.token_hex()
    (settings := home / "settings/@jupyterlab/apputils-extension").mkdir(parents=True)
    (settings / "notification.jupyterlab-settings").write_text(json.dumps(NO_NEWS))
    folders = ("JUPYTER_CONFIG", "JUPYTER_DATA", "JUPYTER_RUNTIME", "JUPYTERLAB_WORKSPACES")
    environment = {f"{name}_DIR": str(home) for name in folders} | {"JUPYTERLAB_SETTINGS_DIR": str(home / "settings")}
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"]
    command += ["--expose-app-in-browser", "--LabApp.extension_manager=readonly", "--LabApp.news_url=None"]
    with open(home / "log", "w") as log:
        server = subprocess.Popen(
            command, cwd=root, env=os.environ | environment | {"JUPYTER_TOKEN": token}, stderr=log
        )
    try:
        facts = until(lambda: [path.read_text() for path in home.glob("jpserver-*.json") if path.stat().st_size])
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)
            yield browser, f"http://127.0.0.1:{json.loads(facts[0])['port']}/lab/workspaces/{{}}?token={token}", root
    finally:
        server.terminate()
        server.wait(60)


def until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


class Tab:
    """A notebook whose one cell opens the widget."""

    def __init__(self, context, address, folder, code, name="a"):
        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(f"import dotcount\n{code}")])
        notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
        nbformat.write(notebook, folder / f"{name}.ipynb")
        self.page, self.folder = context.new_page(), folder
        self.page.goto(address.format(f"{folder.name}-{name}/tree/{folder.name}/{name}.ipynb"))
        self.run()

    def run(self):
        kernel = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
        self.page.wait_for_function(f"{kernel}?.status === 'idle' && {kernel}.connectionStatus === 'connected'")
        self.page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")
        self.wait_for("images are done")
        self.page.locator(".dc-help").scroll_into_view_if_needed()

    def kernel(self, method):
        self.page.evaluate(f"async () => {{ await jupyterapp.shell.currentWidget.sessionContext.{method}() }}")

    def wait_for(self, words):
        self.page.locator(".dc-status", has_text=words).wait_for()

    def place(self, point):
        """Where the widget believes a point of the image to be on the page."""
        box = self.page.locator(".dc-frame").bounding_box()
        x, y = self.page.evaluate("p => document.querySelector('.dotcount').editor.picture.toScreen(p)", list(point))
        return box["x"] + x, box["y"] + y

    def click(self, point):
        self.page.mouse.click(*self.place(point))

    def drag(self, start, end):
        self.page.mouse.move(*start)
        self.page.mouse.down()
        self.page.mouse.move(*end, steps=3)
        self.page.mouse.up()

    def saved(self):
        self.page.locator(".dc-saving").get_by_text("Saved", exact=True).wait_for()
        return pd.read_csv(self.folder / "dots.csv", keep_default_na=False, na_values={"x": "", "y": ""})


@pytest.fixture
def folder(lab, request):
    (path := lab[2] / request.node.name[5:25]).mkdir()
    return path


@pytest.fixture
def tab(lab, folder):
    context = lab[0].new_context(viewport={"width": 1300, "height": 900}, device_scale_factor=1.5)
    context.set_default_timeout(90_000)
    addresses = []
    context.on("request", lambda request: addresses.append(request.url))
    yield lambda code, name="a": Tab(context, lab[1], folder, code, name)
    context.close()
    assert all("127.0.0.1" in address for address in addresses if address.startswith(("http", "ws")))


def test_clicks_land_within_half_a_pixel_and_survive_a_restart(tab, folder):
    shown = np.full((2000, 2400, 3), 90, np.uint8)
    shown[TARGETS[:, 1], TARGETS[:, 0]] = (255, 0, 0)
    (exif := Image.Exif())[274] = 6
    Image.fromarray(np.rot90(shown)).save(folder / "a.png", exif=exif)
    own = tab('dotcount.label("a.png", "dots.csv")')
    page = own.page
    page.locator(".dc-frame").focus()
    for target, scrolled in zip((TARGETS + 0.5).tolist(), (1000, 1500, 2300)):  # about 2, 6 and 28 times
        page.keyboard.press("f")
        start = own.place(target)
        page.mouse.move(*start)
        page.mouse.wheel(0, -scrolled * 1.5)
        until(lambda: own.place((0, 0))[0] < start[0] - 200)  # noqa: B023
        middle = page.locator(".dc-frame").bounding_box()
        own.drag(start, (middle["x"] + 300, middle["y"] + 200))
        page.wait_for_function(IS_SHARP_AT, arg=target)
        page.mouse.click(*page.wait_for_function(FIND_RED, arg=list(own.place(target))).json_value())
    clicked = own.saved()[["x", "y"]].to_numpy()
    assert np.abs(clicked - (TARGETS + 0.5)).max() < 0.5

    page.keyboard.press("f")
    own.kernel("restartKernel")
    own.click((600, 600))  # nothing is listening
    page.locator(".dc-late").wait_for()
    page.evaluate("jupyterapp.commands.execute('docmanager:save')")
    page.on("dialog", lambda dialog: dialog.accept())
    page.reload()
    own.run()
    own.wait_for("4 dots")
    page.get_by_role("button", name="Done", exact=True).click()
    own.saved()
    points = dotcount.read_labels(folder / "a.png", folder / "dots.csv").marks["a.png"].points
    assert points[:3].tolist() == clicked.tolist() and np.abs(points[3] - 600).max() < 5


def test_editing_in_two_tabs(tab, folder, model_file):
    save_scenes(folder, range(100, 103), labelled=0)
    hostile = "<img src=x onerror=alert(1)>"
    own = tab(f'dotcount.label("images", "dots.csv", classes=["live", "{hostile}"])')
    keys = own.page.keyboard
    own.click((20, 20)), keys.press("2"), own.click((60, 20)), own.click((100, 20))
    own.click((100, 20))
    own.drag(own.place((20, 20)), own.place((30, 50)))
    assert own.saved().round()[["x", "y", "class"]].values.tolist() == [[60, 20, hostile], [30, 50, "live"]]
    keys.press("z"), keys.press("Control+z")
    assert sorted(own.saved().x.round()) == [20, 60, 100]
    keys.down("Shift"), own.click((20, 20)), keys.up("Shift"), keys.press("p")
    own.drag(own.place((5, 5)), own.place((80, 80)))
    dots = own.saved().dropna().sort_values("x")
    assert dots.finished.tolist() == ["yes", "yes", "no"] and set(dots["class"]) == {hostile}
    assert own.page.locator(".dotcount img").count() == 0 and own.page.locator(".jp-CodeCell").count() == 1

    other = tab(f'dotcount.label("images", "dots.csv", r"{model_file}")', name="b")
    other.wait_for("suggested")
    other.page.locator(".dc-frame").focus()
    other.page.keyboard.press("Enter")
    accepted = other.saved().query("image != 'scene_100.png'")
    assert len(accepted) > 10 and set(accepted.finished) == {"yes"}
    own.page.bring_to_front()
    own.click((150, 150))
    assert len(own.saved()) == 5 + len(accepted)
    keys.press("e")
    assert own.saved().query("image == 'scene_100.png'").x.isna().tolist() == [True]
