"""Which list a reader works from. Its query string goes along to each study, so that the way back keeps it."""

from typing import Annotated, Literal
from urllib.parse import parse_qsl, urlencode

from fastapi import Query
from pydantic import Field, ValidationError

from cxr_daemon.domain.findings import FindingName
from cxr_daemon.store import worklist
from cxr_daemon.web.schemas import Class, Parameters, State, Text
from cxr_daemon.web.site import Visitor

_DAY = 86400

PassedAlong = Annotated[str, Query(alias="list")]
"""The query string of the list from which a study was opened."""


class Selection(Parameters):
    q: Text = Field("", description="Words that begin words of the name, patient ID or accession number.")
    state: State | Literal[""] = ""
    label: Class | Literal[""] = ""
    finding: FindingName | Literal[""] = Field("", description="Flagged in any of the study's images.")
    read: Literal["", "yes", "no", "all"] = ""
    days: int = Field(0, ge=0, le=10_000, description="Received within this many days; 0 for any time.")
    sort: Literal["", "newest"] = Field("", description="The most pressing study is first, unless this is `newest`.")
    after: str = Field("", pattern=r"^([0-6]_-?[0-9]{1,12}(\.[0-9]+)?_[0-9]{1,18})?$")

    @classmethod
    def from_query(cls, query: str) -> "Selection":
        """Read a query string that a page has passed along. A damaged one means the usual list."""
        try:
            return cls.model_validate(dict(parse_qsl(query)))
        except ValidationError:
            return cls()

    def address(self, **changes: object) -> str:
        """Return the address of this list, or of one that differs in some values."""
        return f"/?{self.query(**changes)}".removesuffix("?")

    def study_address(self, study_id: int, path: str = "") -> str:
        """Return the address of a study that is opened from this list, or of a path under it."""
        if query := self.query():
            return f"/studies/{study_id}{path}?{urlencode({'list': query})}"
        return f"/studies/{study_id}{path}"

    def as_on_page(self) -> "Selection":
        """Apply the page's default, which is the unread studies, or all studies in a search."""
        if self.read:
            return self
        if self.q.strip():
            return self.model_copy(update={"read": "all"})
        return self.model_copy(update={"read": "no"})

    @property
    def is_narrowed(self) -> bool:
        return bool(self.q.strip() or self.state or self.label or self.finding or self.days)

    @property
    def cursor(self) -> worklist.Cursor | None:
        if not self.after:
            return None
        band, time, study_id = self.after.split("_")
        return int(band), float(time), int(study_id)

    def filter(self, visitor: Visitor) -> worklist.Filter:
        """Translate this for the store. In blind mode, neither the order nor a filter may tell of a result."""
        since = None
        if self.days:
            since = visitor.site.database.now() - self.days * _DAY
        is_read = {"yes": True, "no": False}.get(self.read)
        if visitor.is_blind:
            return worklist.Filter(self.q, is_read=is_read, since=since, newest_first=True, blind_reader=visitor.name)
        return worklist.Filter(
            self.q, self.state or None, self.label or None, is_read, since, self.finding or None, self.sort == "newest"
        )
