"""`difftest dashboard`."""

from itertools import chain
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from difftest.cli.nightly import Baseline, History
from difftest.errors import InputError


def dashboard(
    records: Annotated[
        list[Path], Argument(metavar="RECORDS...", help="Files of records or their folders, the oldest run first.")
    ],
    out: Annotated[Path, Option(metavar="FILE.html", help="The page.")] = Path("dashboard.html"),
    baseline: Baseline = None,
    history: History = None,
) -> None:
    """Write one page that works offline, from records alone."""
    from difftest.dashboard import page
    from difftest.nightly import files
    from difftest.nightly.baseline import read
    from difftest.nightly.history import HISTORY, Entry, before
    from difftest.nightly.merge import in_sequence
    from difftest.nightly.review import review
    from difftest.report.words import printable

    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out takes a file whose name ends in .html, not {out}")
    if history and not history.is_dir():
        raise InputError(f"--history takes a folder, and there is none at {history}")
    *earlier, run = in_sequence(records)
    notes = [] if run.manifest.finished else ["This run is not finished."]
    folder = history or (run.folder / HISTORY if run.folder else None)
    stored = before(earlier[0] if earlier else run, folder, notes) if folder else ()
    expected = read(baseline, run.target)
    files.write(out, page.render(review(run, expected, chain(stored, map(Entry.of, earlier)), notes)))
    print(printable(f"Wrote {out}"))
