from hypothesis import given
from hypothesis import strategies as st

from fleetable.core.hashing import GrowingDigest, digest


@given(
    st.lists(st.tuples(st.sampled_from(["a", "\0"]), st.lists(st.sampled_from([{"b": 1, "a": "\0"}, "é"]), max_size=4)))
)
def test_a_growing_digest_is_the_plain_one_whatever_came_before(values):
    growing = GrowingDigest()
    for head, entries in values:
        found = growing.digest({"z": head, "list": GrowingDigest.HOLE, "a": head}, entries)
        assert found == digest({"z": head, "list": entries, "a": head})
