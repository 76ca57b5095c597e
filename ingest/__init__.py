"""From the log to profiles and labelled examples: land, enrich, label."""
