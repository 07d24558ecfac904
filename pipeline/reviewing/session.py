"""Holds the state of a running review, and answers what its page asks. It knows nothing of HTTP."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from pipeline.annotations.check import durations_of
from pipeline.core.errors import InputError, nearest
from pipeline.outputs.report.page import video_details
from pipeline.reviewing.candidates import QueueKind
from pipeline.reviewing.collection import ReviewedCollection
from pipeline.reviewing.jobs import Job
from pipeline.reviewing.predicted import Predicted
from pipeline.reviewing.request import ReviewRequest
from pipeline.reviewing.retraining import predict_the_rest, retrain
from pipeline.reviewing.scoreboard import Scoreboard
from pipeline.reviewing.showing import Showing
from pipeline.storage.journal import Edit, Journal, Touched
from pipeline.storage.runs import RunFolder
from pipeline.storage.workspace import Workspace
from pipeline.videos.files import VideoFile

Json = dict[str, Any]

_QUEUE_ITEMS = 200
_HISTORY_EDITS = 500
_PREDICTING, _RETRAINING = "Predicting the other videos", "Retraining"


class ReviewSession:
    """A session's methods may be called from any thread. Making one changes nothing.

    Raises:
        InputError: There is nothing to show, or the labels or the journal cannot be read.
    """

    def __init__(self, request: ReviewRequest) -> None:
        self.workspace = workspace = Workspace(request.workspace)
        self._journal = Journal(workspace)
        source = request.source
        predicted = (
            Predicted.of(source, workspace, request.videos, request.source_fps) if source else None
        )
        collection = ReviewedCollection.choose(request, workspace, predicted)
        collection.check_rate(request.source_fps, workspace)
        self.source_fps = request.source_fps
        self._showing = Showing(request, collection, predicted, self._journal)
        request.check_settings(self._showing.retraining_method)
        self._lock = threading.RLock()  # of the journal, and of all that follows it
        self._scoreboard = Scoreboard(workspace, self._lock)
        self._scoreboard.add(self._showing, self._showing.decisions.count())
        self._job: Job | None = None
        self._job_lock = threading.Lock()

    @contextmanager
    def running(self) -> Iterator[None]:
        """Predict in the background what the run has not, and stop any job when the block ends."""
        showing = self._showing
        if showing.unpredicted and isinstance(run := showing.request.source, RunFolder):
            others = showing.collection.others
            self._start(_PREDICTING, partial(predict_the_rest, showing.request, run, others))
        # The page's first request takes longest, so it is worked out while the browser starts.
        threading.Thread(target=self.changes, args=(0,), daemon=True).start()
        try:
            yield
        finally:
            self._stop_job()

    # What is shown

    def report(self) -> Json:
        """Return the videos with their segments and labels."""
        return self._showing.report()

    def video(self, name: str) -> Json:
        """Return a video's curves and the like, and its length if features or its file tell."""
        showing = self._showing
        if name not in showing.timelines:
            raise InputError(f"there is no video {name!r}{nearest(name, showing.timelines)}")
        timeline, source = showing.timelines[name], showing.collection.source
        duration_seconds = timeline.duration
        if not duration_seconds and source:
            duration_seconds = durations_of([name], source, self.workspace).get(name, 0)
        return video_details(timeline) | {"duration": duration_seconds}

    def file_of(self, name: str) -> VideoFile | None:
        """Return the file of one of the shown videos. No other file is ever served."""
        return self._showing.collection.files.get(name)

    def changes(self, since: int, touched: Touched | None = None) -> Json:
        """Return what has changed after a revision of the journal, or everything for 0."""
        with self._lock:
            showing, journal, job = self._showing, self._journal, self._job
            decisions = showing.decisions
            if not 0 < since <= journal.revision:
                names = {*decisions.changed_since(0), *decisions.labels} & showing.timelines.keys()
            else:
                names = set(decisions.changed_since(since))
            videos = {
                name: {"marks": dict(decisions.marks(name)), "settled": settled}
                for name in sorted(names)
                for settled in [showing.candidates.settled(name)]
            }
            video = touched and decisions.video_of(touched)
            return {
                "revision": journal.revision,
                "generation": showing.generation,
                "videos": videos,
                "classes": decisions.classes,
                "renames": journal.renames,
                "undo": journal.undo_text,
                "redo": journal.redo_text,
                "touched": {"video": video, "mark_id": touched.mark_id}
                if touched and video
                else None,
                "job": {"title": job.title, **asdict(job.progress)}
                if job and job.is_running
                else None,
                "job_error": job and job.error,
            }

    def queue(self, kind: QueueKind, label: str | None) -> Json:
        """Return the next open candidates, each as its video and its index there."""
        with self._lock:
            showing = self._showing
            places = showing.candidates.queue(kind, showing.labels.held_out, label)
        items = [{"video": video, "index": index} for video, index in places[:_QUEUE_ITEMS]]
        return {"items": items, "remaining": len(places), "generation": showing.generation}

    def history(self) -> Json:
        """Return the latest edits, the newest first."""
        with self._lock:
            edits = [edit._asdict() for edit in self._journal.history(_HISTORY_EDITS)]
            return {"edits": edits, "total": self._journal.edit_count}

    def rounds(self) -> Json:
        """Return each round's scores, and the precision of a sample of its short list."""
        return self._scoreboard.table(self._showing)

    def labels_csv(self) -> bytes:
        """Return the label file and the decisions as one table."""
        with self._lock:
            return self._showing.labels.all_as_csv()

    # Decisions. Each is on disk when its method returns.

    def edit(self, edit: Edit, since: int) -> Json:
        """Save an edit, and return the changes."""
        with self._lock:
            self._showing.labels.record()
            self._showing.decisions.apply(edit)
            return self.changes(since)

    def undo(self, step_id: str, since: int) -> Json:
        """Take back the latest edit that stands, and return the changes."""
        with self._lock:
            return self.changes(since, self._journal.undo(step_id))

    def redo(self, step_id: str, since: int) -> Json:
        """Repeat the edit that was last undone, and return the changes."""
        with self._lock:
            return self.changes(since, self._journal.redo(step_id))

    # Jobs

    def retrain(self, since: int) -> Json:
        """Start to train on all the labels, unless that is under way, and return the changes."""
        with self._job_lock:
            if not (self._job and self._job.is_running and self._job.title == _RETRAINING):
                self._stop_job()
                showing = self._showing
                if showing.collection.training is None:
                    raise InputError("the workspace has no videos to learn from; give --videos DIR")
                with self._lock:
                    showing.labels.record()
                self._scoreboard.record()  # before the run that it reads is replaced
                method, others = showing.retraining_method, showing.collection.others
                work = partial(retrain, showing.request, method, others)
                self._start(_RETRAINING, work)
        return self.changes(since)

    def cancel(self, since: int) -> Json:
        """Stop the job, if there is one, and return the changes."""
        with self._job_lock:
            self._stop_job()
        return self.changes(since)

    def _start(self, title: str, work: Callable[[], str]) -> None:
        with self._lock:
            decision_count = self._showing.decisions.count()
            self._job = Job(title, work, partial(self._show_run, decision_count))

    def _stop_job(self) -> None:
        if self._job:
            self._job.cancel()

    def _show_run(self, decision_count: int, folder: str) -> None:
        """Replace the candidates by those of a run. Decisions are apart from them, and stay."""
        request = replace(self._showing.request, source=RunFolder(Path(folder)))
        workspace = Workspace(request.workspace)
        predicted = Predicted.of(RunFolder(Path(folder)), workspace, None)
        collection = self._showing.collection.as_it_is_now(request, workspace)
        with self._lock:
            self.workspace = self._journal.workspace = workspace
            self._showing = showing = Showing(request, collection, predicted, self._journal)
        self._scoreboard.add(showing, decision_count)
        self._scoreboard.record()
