"""Blocking and asyncio connections to a service, with load balancing and retries."""
