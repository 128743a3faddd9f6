"""A configured threshold holds only for the bundle that it was set for, since each bundle scores on its own scale."""

import contextlib
import logging
from dataclasses import dataclass

from cxr_daemon.config.settings import Config
from cxr_daemon.errors import ConfigError, StoreError
from cxr_daemon.inference import Bundle


@dataclass(frozen=True)
class ConfiguredThreshold:
    value: float | None
    set_for: str
    """The id of the bundle that the value belongs to."""
    live: Bundle

    @property
    def in_force(self) -> float | None:
        """The value, or None if the live bundle must use its own."""
        return self.value if self.set_for == self.live.id else None

    @property
    def notice(self) -> str | None:
        """What to tell the administrator, if the value is set aside."""
        if self.in_force == self.value:
            return None
        return (
            f"model.threshold = {self.value} was set for {self.set_for}, so {self.live.id} uses its own, "
            f"{self.live.threshold:.3f}. Remove the key, or validate again and set it together with "
            f'model.threshold_bundle = "{self.live.id}".'
        )


def configured_threshold(config: Config, live: Bundle) -> ConfiguredThreshold:
    """Find the bundle that `model.threshold` belongs to. This reads the site's database, but never changes it."""
    value, set_for = config.model.threshold, config.model.threshold_bundle
    if value is not None and set_for is None and config.has_site:
        set_for = _remembered(config, value, live)
    return ConfiguredThreshold(value, set_for or live.id, live)


def for_command(config: Config, live: Bundle) -> float | None:
    """Give the threshold that the daemon would use, and warn if that is not the configured one."""
    warn = logging.getLogger(__name__).warning
    try:
        threshold = configured_threshold(config, live)
    except (StoreError, ConfigError) as error:
        warn("model.threshold is left out, as the bundle that it was set for cannot be looked up: %s", error)
        return None
    if threshold.notice:
        warn(threshold.notice)
    return threshold.in_force


def _remembered(config: Config, value: float, live: Bundle) -> str | None:
    from cxr_daemon.store import threshold_bundle
    from cxr_daemon.store.database import Database
    from cxr_daemon.store.opening import upgrade_copies

    with contextlib.closing(Database.of(config)) as database:
        set_for = threshold_bundle.set_for(database, value, was_upgraded=bool(upgrade_copies(config.data_dir)))
    if set_for == threshold_bundle.EARLIER_BUNDLE and live.manifest.format < 3:
        return None  # The earlier release could serve this same bundle.
    return set_for
