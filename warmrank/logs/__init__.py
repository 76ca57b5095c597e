"""Reading the files that teams already have: as events, as a flat table, or to say what they hold."""
