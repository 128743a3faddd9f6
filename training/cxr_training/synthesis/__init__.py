"""Made-up variation: other hospitals' processing, painted disease, and images that are not chests."""
