"""The port at which orders, patient changes and final reports come in."""

import ipaddress
from typing import Literal, Self

from pydantic import Field, IPvAnyNetwork, model_validator

from cxr_daemon.config.base import Host, Port, Section, ServerTls
from cxr_daemon.config.web import is_loopback


class Hl7Listener(Section):
    """Without this section no HL7 comes in."""

    host: Host = "127.0.0.1"
    """The address to listen on. Off loopback it needs `allowed_addresses`."""
    port: Port = 2576
    """The port."""
    allowed_addresses: list[IPvAnyNetwork] | None = Field(None, min_length=1)
    """The addresses or networks that may connect. Unset: only this host."""
    tls: ServerTls | None = None
    """Accept only TLS."""
    max_connections: int = Field(16, ge=1, le=256)
    """Further connections are closed at once."""
    max_message_mb: int = Field(16, ge=1, le=256)
    """A larger message that concerns us is refused."""
    charset: Literal["UNICODE UTF-8", "8859/1", "8859/2", "8859/15", "WINDOWS-1252", "ASCII"] = "UNICODE UTF-8"
    """The character set of messages with an empty MSH-18."""
    issuer: str = ""
    """Of several IDs in PID-3, take this assigning authority's. Unset: one of type MR or PI, or else the first."""
    accession_field: Literal["OBR-2", "OBR-3", "OBR-18", "OBR-19", "OBR-20"] = "OBR-18"
    """Where the accession number is, in a message without an IPC segment."""
    modalities: list[str] = ["CR", "DX", "DR", "XR", "RG", "RX"]
    """An order with one of these in IPC-5 or OBR-24 is kept until its image comes."""
    procedures: list[str] = ["xr", "cxr", "xray", "x ray", "rx", "radiograph", "radiography", "rontgen", "roentgen"]
    """So is an order without a modality, if its procedure has one of these words or of `eligibility.body_parts`."""
    other_procedures: list[str] = ["ct", "cta", "mr", "mri", "mrt", "us", "ultrasound", "echo", "pet", "nm"]
    """An order without a modality is not kept if its procedure has one of these words."""

    def allows(self, peer: str) -> bool:
        address = ipaddress.ip_address(peer)
        address = getattr(address, "ipv4_mapped", None) or address
        if self.allowed_addresses is None:
            return address.is_loopback
        return any(address in network for network in self.allowed_addresses)

    @model_validator(mode="after")
    def _closed_off_loopback(self) -> Self:
        if self.allowed_addresses is None and not is_loopback(self.host):
            raise ValueError(f"listening on {self.host} needs 'allowed_addresses'")
        return self
