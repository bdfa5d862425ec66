"""What a tree can and cannot say about the worth of knowing an event."""

from support import answer, sample


def test_an_event_that_may_tell_about_other_paths_is_not_priced():
    found = answer("solve", sample("wildcatter-tree"))
    assert found["evpi_of"]["structure"] is None
    assert any("may tell about well" in remark for remark in found["remarks"])
