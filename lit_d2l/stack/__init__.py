"""Many copies of any LightningModule, trained in one pass.

`member` records one step of each copy as a `graph` of tensor operations, while `python_state` checks that
the graph is all that the step does. `batching` runs such graphs side by side, `program` strips that of its
Python, and `module` has the training loop.
"""
