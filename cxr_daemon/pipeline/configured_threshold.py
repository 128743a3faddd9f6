"""A configured threshold holds only for the bundle that it was set for, since each bundle scores on its own scale."""

from dataclasses import dataclass

from cxr_daemon.config.settings import Config
from cxr_daemon.domain.thresholds import Rule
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


@dataclass(frozen=True)
class SiteThresholds:
    """What the site's daemon would apply to a bundle."""

    threshold: float | None
    """None if the bundle's own applies."""
    rules: list[Rule]
    warning: str | None


def for_command(config: Config, live: Bundle) -> SiteThresholds:
    """Read the thresholds for a command that needs no site, and so goes on without what it cannot look up."""
    in_force = None
    try:
        configured = configured_threshold(config, live)
        in_force = configured.in_force
        return SiteThresholds(in_force, _rules(config, live), configured.notice)
    except (StoreError, ConfigError) as error:
        left_out = "The site's threshold rules are"
        if in_force != config.model.threshold:
            left_out = "model.threshold and the site's threshold rules are"
        return SiteThresholds(in_force, [], f"{left_out} left out: {error}")


def _rules(config: Config, live: Bundle) -> list[Rule]:
    if not config.has_site:
        return []
    from cxr_daemon.store import opening, thresholds

    with opening.open_untouched(config) as database:
        if opening.format_note(database):  # It is empty, or in an older format, which has no rules.
            return []
        return thresholds.by_model(database).get(live.id, [])


def _remembered(config: Config, value: float, live: Bundle) -> str | None:
    from cxr_daemon.store import opening, threshold_bundle

    with opening.open_untouched(config) as database:
        was_upgraded = bool(opening.upgrade_copies(config.data_dir))
        set_for = threshold_bundle.set_for(database, value, was_upgraded)
    if set_for == threshold_bundle.EARLIER_BUNDLE and live.manifest.format < 3:
        return None  # The earlier release could serve this same bundle.
    return set_for
