"""From a table as people save it to numbers, and back. No torch here."""
