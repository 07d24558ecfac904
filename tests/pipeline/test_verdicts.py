"""A segment with poor ends counts as the accepted event that it overlaps, and as no further one."""

from pipeline.annotations.annotation import Span, VideoAnnotation
from pipeline.annotations.verdicts import verdicts_on
from pipeline.core.segments import Segment


def test_a_third_of_the_shorter_one_makes_it_the_same_event():
    accepted = VideoAnnotation("a", spans=(Span("fall", 4.43, 6.51),), watched=())
    listed = [(2.65, 5.16), (5.79, 8.32), (6.0, 8.32)]
    segments = [Segment("a", "fall", *times) for times in listed]
    assert verdicts_on(segments, accepted) == [True, True, None]
