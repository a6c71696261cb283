"""The public functions, and the scikit-learn wrappers."""

import lit_d2l.report.display  # noqa: F401  # so that what is made here can show itself
