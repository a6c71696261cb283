"""The run folder: claiming and resuming it, its model file, and trust."""

import lit_d2l.report.display  # noqa: F401  # so that what is made here can show itself
