"""The event contract: what is accepted, and how it is laid out once landed."""
