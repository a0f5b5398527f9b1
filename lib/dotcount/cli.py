"""The command line: arguments in, printing out. Each command imports what it needs, so that --help starts at once."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from dotcount.errors import OUT_OF_MEMORY, InputError, is_out_of_memory, say

app = typer.Typer(
    help="Count, locate and box small objects after training on dots alone.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Method = StrEnum("Method", "auto detector crowd adscnet superpixel")
Scale = StrEnum("Scale", "demo cpu full")
Images = Annotated[Path, Argument(help="An image, or a folder that is searched recursively.")]
LabelFiles = Annotated[Path, Argument(help="A label file, or a folder of them.")]
Classes = Annotated[list[str] | None, Option("--class", help="Use only this class; may be repeated.")]
Channel = Annotated[int | None, Option(min=0, help="The channel or slice to use; the first is 0.")]
Device = Annotated[str | None, Option(help="cuda, mps or cpu; by default the best there is.")]
Scheduler = Annotated[str | None, Option(help="The address of a Dask scheduler to spread the work over.")]


@app.command()
def fit(
    images: Images,
    labels: LabelFiles,
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    method: Method = Method.auto,
    object_size: Annotated[float | None, Option(help="In pixels; by default estimated from the dots.")] = None,
    minutes: Annotated[float | None, Option(help="The time to spend; by default the steps are fixed.")] = None,
    seed: Annotated[int, Option(min=0)] = 0,
    classes: Classes = None,
    channel: Channel = None,
    region: Annotated[Path | None, Option(help="The part that was labelled: a file, or a folder of them.")] = None,
    groups: Annotated[Path | None, Option(help="A CSV of image,group; a group is held out as a whole.")] = None,
    start_from: Annotated[
        Path | None, Option(help="A model to go on from, which takes a fraction of the time.")
    ] = None,
    device: Device = None,
) -> None:
    """Learn to count from images with a dot on each object."""
    from dotcount.counter.fitting import fit
    from dotcount.counter.model_file import check_destination

    check_destination(output)
    counter = fit(
        images,
        labels,
        method=method.value,
        object_size=object_size,
        minutes=minutes,
        seed=seed,
        device=device,
        classes=classes,
        channel=channel,
        region=region,
        groups=groups,
        start_from=start_from,
    )
    counter.save(output)
    say(f"Saved {output}")


@app.command()
def predict(
    model: Annotated[Path, Argument(help="A file written by `dotcount fit`.")],
    images: Images,
    output: Annotated[Path, Option("--output", "-o", help="The folder for counts.csv, objects.csv and overlays.")],
    region: Annotated[
        Path | None, Option(help="Count only within these masks or polygons: a file or a folder.")
    ] = None,
    channel: Channel = None,
    object_size: Annotated[float | None, Option(help="In pixels of these images; by default found for each.")] = None,
    overlays: Annotated[bool, Option(help="Draw what was found on a copy of each image.")] = True,
    geojson: Annotated[bool, Option("--geojson", help="Also write each image's objects for QuPath and QGIS.")] = False,
    checked: Annotated[Path | None, Option(help="Labels whose finished images are reported as labelled.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the results that the folder holds.")] = False,
    device: Device = None,
    scheduler: Scheduler = None,
) -> None:
    """Count images. Run it again to carry on after an interruption."""
    from dotcount.counter.counter import load

    counter = load(model, "cpu" if scheduler else device)
    result = counter.predict_folder(
        images,
        output,
        region=region,
        channel=channel,
        object_size=object_size,
        overlays=overlays,
        geojson=geojson,
        checked=checked,
        overwrite=overwrite,
        scheduler=scheduler,
        worker_device=device,
    )
    counts = result.to_dataframe()["count"]
    say(f"{counts.sum():,.0f} objects in {len(counts):,} images; see {output / 'counts.csv'}")
    if result.failed:
        raise InputError(f"{len(result.failed):,} image(s) could not be counted, as named above")


@app.command()
def evaluate(
    folder: Annotated[Path, Argument(help="A folder written by `dotcount predict`.")],
    labels: Annotated[Path, Argument(help="A label file, a folder of them, or a CSV of image,count.")],
    radius: Annotated[float | None, Option(min=0, help="Points match within this; by default half an object.")] = None,
    classes: Classes = None,
    output: Annotated[Path | None, Option("--output", "-o", help="By default FOLDER/evaluation.")] = None,
    overlays: Annotated[bool, Option(help="Draw the misses and false alarms on a copy of each image.")] = True,
) -> None:
    """Score counted images; prints metric,value as CSV, and saves a row for each image, a plot and overlays."""
    from dotcount.counter.evaluation import evaluate

    figures = evaluate(folder, labels, radius, classes, out=output, overlays=overlays)
    sys.stdout.buffer.write(figures.round(2).to_csv(float_format="%.10g", lineterminator="\n").encode())


@app.command()
def labels(images: Images, labels: LabelFiles, classes: Classes = None, channel: Channel = None) -> None:
    """Check what `fit` would read; prints image,x,y, and any classes, as CSV."""
    from dotcount.formats.labels import read_labels
    from dotcount.formats.spreadsheet import to_csv

    read = read_labels(images, labels, classes, channel)
    read.check_images(channel)
    say(str(read))
    sys.stdout.buffer.write(to_csv(read.to_dataframe()).encode())


@app.command()
def reproduce(
    tables: Annotated[list[str] | None, Argument(help="By default all of them.")] = None,
    scale: Scale = Scale.demo,
    minutes: Annotated[float | None, Option(min=0, help="Start no run after this long.")] = None,
    results: Annotated[Path | None, Option(help="The folder that holds SCALE/runs; by default results/.")] = None,
    seeds: Annotated[int | None, Option(min=1, help="Train this many seeds of every row.")] = None,
    fresh: Annotated[bool, Option("--fresh", help="Train again even where a record exists.")] = False,
    scheduler: Scheduler = None,
    device: Device = None,
) -> None:
    """Make the run records and tables of both papers from the notebooks' experiments, without Jupyter."""
    from dotcount.experiments.study import reproduce

    reproduce(
        tables or [],
        scale.value,
        results,
        minutes=minutes,
        seeds=seeds,
        fresh=fresh,
        scheduler=scheduler,
        device=device,
    )


def main() -> None:
    try:
        app(prog_name="dotcount")
    except Exception as error:
        if is_out_of_memory(error):
            sys.exit(f"dotcount: {OUT_OF_MEMORY}")
        if isinstance(error, InputError | FloatingPointError | OSError):
            sys.exit(f"dotcount: {error}")
        raise
