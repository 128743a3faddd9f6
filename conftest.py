import pytest

TIERS = ("unit", "integration", "migration", "acceptance")


def pytest_itemcollected(item):
    """A test is in the tier that its folder names, unless it is marked with another. The rest are integration tests."""
    if not any(item.get_closest_marker(tier) for tier in TIERS):
        folder = item.path.parent.name
        item.add_marker(getattr(pytest.mark, folder if folder in TIERS else "integration"))
