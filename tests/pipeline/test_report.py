"""What a report's page holds. The tests that use it are in tests/browser."""

from pipeline.core.segments import Segment
from pipeline.evaluation.results import VideoResult
from pipeline.evaluation.tasks import TASKS
from pipeline.outputs.report import content


def test_a_page_keeps_the_short_list_and_the_best_unlisted_of_each_class(monkeypatch):
    monkeypatch.setattr(content, "_UNLISTED_ON_PAGE", 6)
    results = {}
    for video, bonus in (("u", 0), ("v", 0.2)):
        common = [Segment(video, "common", n, n + 1, 0.2 + bonus + n / 100) for n in range(10)]
        rare, listed = Segment(video, "rare", 20, 21, 0.01), Segment(video, "rare", 30, 31, 0.9)
        results[video] = VideoResult(shortlist=[listed], candidates=[*common, rare, listed])
    timelines = content.make_timelines(results, TASKS["detection"], ())
    starts = [[start for _, start, *_ in timeline.segments] for timeline in timelines]
    assert starts == [[20, 30], [6, 7, 8, 9, 20, 30]]
