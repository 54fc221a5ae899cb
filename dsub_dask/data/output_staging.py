"""One run's hold on its output: what may be reused or replaced, and the order in which files appear.

Files are made in the staging folder and moved into place once all are there. Every step leaves a state
from which a resumed run can go on, because each file says for itself which run made it.
"""

import contextlib
import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any

from dsub_dask.data.output import Stamp
from dsub_dask.data.output_place import ITSELF, Place
from dsub_dask.errors import DsubError
from dsub_dask.storage.writing import replacing_on

SUCCESS = "_SUCCESS"

# A run is named by one hash for each of these, joined by dashes.
_RUN_PARTS = ("another model", "other or changed input", "other options")

_SIGNATURE = b'{"written_by": "dsub-dask"'
_STAGED_BY_US = re.compile(r"[0-9a-f-]+\.(run|success|\d+\.file|\d+\.\d+\.piece)|\.[0-9a-f]{32}\.partial")


def staged_name(run: str, file: int, piece: int | None = None) -> str:
    return f"{run}.{file}.file" if piece is None else f"{run}.{file}.{piece}.piece"


class Staging:
    """The state of an output as a run finds it.

    Attributes
    ----------
    foreign : list of str
        The files in the output that this tool did not write. They stay as they are.
    """

    def __init__(self, place: Place, run: str, names: Sequence[str], overwrite: bool, resume: bool) -> None:
        self._place, self._run, self._names = place, run, names
        self._marker = f"{run}.run"
        present, staged = place.names(), self._own_staged()
        if (present or staged) and not (overwrite or resume):
            state = "holds an unfinished run" if staged else "exists"
            raise DsubError(
                f"the output {place.root} {state}; use --overwrite to replace it or --resume to finish it "
                "(overwrite=True or resume=True in Python)"
            )
        stamps = {name: place.stamp(place.path(name)) for name in present}
        own = {name: stamp for name, stamp in stamps.items() if stamp and stamp.name == name}
        self._succeeded = SUCCESS in stamps and self._wrote_success()
        self.foreign = sorted(stamps.keys() - own.keys() - ({SUCCESS} if self._succeeded else set()))
        self._check_room(own)
        if resume and self._marker not in staged:
            unfinished = [name.removesuffix(".run") for name in staged if name.endswith(".run")]
            self._check_same_run(unfinished or [stamp.run for stamp in own.values()])
        self._in_place = {name: stamp for name, stamp in own.items() if resume and stamp.run == run}
        self._stale = sorted(own.keys() - self._in_place.keys())
        self._reused = {name for name in staged if resume and name.startswith(run)}

    def begin(self) -> None:
        self._write(self._marker, b"")
        self._clear(keep={self._marker, *self._reused})

    def finished(self, file: int, piece: int | None = None) -> Counter[str] | None:
        """The tally of a file or one of its pieces, if an earlier attempt has made it."""
        if piece is None and self._names[file] in self._in_place:
            return self._in_place[self._names[file]].tally
        name = staged_name(self._run, file, piece)
        stamp = self._place.stamp(self._place.staged(name)) if name in self._reused else None
        return stamp.tally if stamp else None

    def publish(self, summary: dict[str, Any]) -> None:
        place, staged = self._place, set(self._own_staged())
        moves = {
            staged_name(self._run, file): name
            for file, name in enumerate(self._names)
            if name not in self._in_place
        }
        if self._marker not in staged:
            raise DsubError(f"another run has taken over {place.root}; this one has published nothing")
        if moves.keys() - staged:
            raise DsubError(f"the workers' files are not in {place.root}; choose an output that all can see")
        # A long run leaves time for someone to put a file where one of ours is to go.
        self._refuse_foreign((set(place.names()) - set(self._stale)) & set(moves.values()))
        changes = bool(moves or self._stale)
        if self._succeeded and changes:
            place.remove(SUCCESS)
        for name in self._stale:  # All go first, so that a reader never meets old and new rows together.
            if name != ITSELF:
                place.remove(name)
        for source, name in moves.items():
            place.move(place.staged(source), place.path(name))
        self._clear(keep=set())
        if not place.single and (changes or not self._succeeded):
            self._write(f"{self._run}.success", _SIGNATURE + b", " + json.dumps(summary).encode()[1:])
            place.move(place.staged(f"{self._run}.success"), place.path(SUCCESS))

    def withdraw(self) -> None:
        """Leave no trace of a run that was refused before it finished anything."""
        if self._own_staged() == [self._marker]:
            self._clear(keep=set())

    def _own_staged(self) -> list[str]:
        return list(filter(_STAGED_BY_US.fullmatch, self._place.staged_names()))

    def _write(self, name: str, content: bytes) -> None:
        with replacing_on(self._place.filesystem, self._place.staged(name)) as stream:
            stream.write(content)

    def _clear(self, keep: set[str]) -> None:
        for name in set(self._own_staged()) - keep:
            with contextlib.suppress(FileNotFoundError):
                self._place.filesystem.rm_file(self._place.staged(name))

    def _wrote_success(self) -> bool:
        path = self._place.path(SUCCESS)
        if self._place.is_linked(path):
            return False
        with self._place.open(path) as stream:
            return stream.read(len(_SIGNATURE)) == _SIGNATURE

    def _check_room(self, own: dict[str, Stamp]) -> None:
        """No new file may replace a foreign one, lie behind a link, or need the name of a folder."""
        place, wanted = self._place, {*self._names, SUCCESS}
        folders = _folders(self._names)
        self._refuse_foreign((wanted | folders) & set(self.foreign) | wanted & _folders(self.foreign))
        if place.is_local:
            self._refuse_foreign({name for name in folders if place.is_linked(place.path(name))})
            self._refuse_foreign(
                {name for name in wanted - _folders(list(own)) if os.path.isdir(place.path(name))}
            )

    def _refuse_foreign(self, names: set[str]) -> None:
        if names:
            raise DsubError(
                f"{self._place.path(min(names))} is in the way, and is not as dsub-dask wrote it; "
                "move it away, or choose another output"
            )

    def _check_same_run(self, earlier: list[str]) -> None:
        for run in earlier:
            for cause, theirs, ours in zip(_RUN_PARTS, run.split("-"), self._run.split("-"), strict=False):
                if theirs != ours:
                    raise DsubError(
                        f"cannot resume {self._place.root}: it was begun with {cause}; "
                        "use --overwrite to start again (overwrite=True in Python)"
                    )


@contextlib.contextmanager
def open_staging(
    place: Place, run: str, names: Sequence[str], overwrite: bool, resume: bool
) -> Iterator[Staging]:
    """Take the output for a run that will write the files `names`, or refuse and change nothing."""
    with place.locked():
        staging = Staging(place, run, names, overwrite, resume)
        try:
            staging.begin()
            yield staging
        except DsubError:
            staging.withdraw()
            raise
        except OSError as error:
            if error.errno is None:
                raise
            remedy = "once that is put right, --resume finishes the run (resume=True in Python)"
            raise OSError(error.errno, f"cannot write {place.root}: {error.strerror}; {remedy}") from error


def _folders(names: Sequence[str]) -> set[str]:
    return {str(folder) for name in names for folder in PurePosixPath(name).parents[:-1]}
