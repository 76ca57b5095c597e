"""What the roles share: settings, storage, events, features, examples and the served model."""
