"""A small hospital on loopback: a sender, a PACS and a RIS around a real daemon."""
