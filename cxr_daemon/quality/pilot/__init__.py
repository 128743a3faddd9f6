"""A pilot: past studies are fetched and scored, and judged by their reports. Nothing is sent."""
