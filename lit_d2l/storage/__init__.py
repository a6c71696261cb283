"""What a run writes while it trains: checkpoints and their formats, the journal, and events."""
