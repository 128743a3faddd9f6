"""Data sets that are joined from encoded elements are those that pydicom would write."""

from hypothesis import given
from hypothesis import strategies as st
from pydicom.dataset import Dataset
from pynetdicom.dsutils import encode

from cxr_daemon.reporting.encoding import CHARACTER_SET, elements, elements_of, joined

TEXT = st.text(st.characters(codec="utf-8"), max_size=20)
PLAIN = {"TextValue": TEXT, "PatientID": TEXT, "Rows": st.integers(0, 65535)}
ITEMS = st.recursive(
    st.fixed_dictionaries({}, optional=PLAIN),
    lambda items: st.fixed_dictionaries({"ContentSequence": st.lists(items, max_size=3)}, optional=PLAIN),
)


def built(item, make):
    return make(**{k: [built(each, make) for each in v] if isinstance(v, list) else v for k, v in item.items()})


def dataset(**values):
    made = Dataset()
    made.update(values)
    return made


@given(ITEMS)
def test_the_bytes_are_pydicoms(item):
    item = item | {"SpecificCharacterSet": CHARACTER_SET}
    expected = encode(built(item, dataset), is_implicit_vr=False, is_little_endian=True)
    assert joined(built(item, elements)) == joined(elements_of(built(item, dataset))) == expected
