"""The person who answers from the truth."""

import pytest

from pipeline.core.segments import Segment
from pipeline.reviewing.simulated_person import Person

HUG, KICK = Segment("a", "hug", 10, 20), Segment("a", "kick", 18, 28)


@pytest.mark.parametrize(
    ("candidate", "by_careful", "by_strict"),
    [
        (("hug", 11, 19), ("hug", 11, 19), ("hug", 11, 19)),
        (("kick", 9, 17), ("hug", 9, 17), ("hug", 9, 17)),
        (("hug", 10, 14), ("hug", 10, 20), ("hug", 10, 14)),
        (("hug", 11, 12), ("hug", 10, 20), None),
        (("hug", 0, 60), ("hug", 10, 20), None),
        (("hug", 15, 28), ("hug", 10, 20), ("kick", 15, 28)),
        (("hug", 2, 11), None, None),
    ],
)
def test_a_person_accepts_relabels_corrects_or_rejects(candidate, by_careful, by_strict):
    for moves_ends, expected in ((True, by_careful), (False, by_strict)):
        answer = Person([HUG, KICK], moves_ends=moves_ends).answer(Segment("a", *candidate))
        assert (answer and answer[1:4]) == expected


def test_an_event_is_accepted_once_and_only_in_its_video():
    person = Person([HUG], moves_ends=True)
    answers = [person.answer(each) for each in (HUG._replace(video="b"), HUG, HUG)]
    assert answers == [None, HUG, None]
