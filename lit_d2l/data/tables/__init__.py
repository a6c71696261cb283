"""Reading tables as people save them, into arrays of numbers, and writing results back as CSV."""

from lit_d2l.data.tables.contents import Table
from lit_d2l.data.tables.schema import Schema, Source, TableOptions
from lit_d2l.data.tables.streaming import read_table_like
from lit_d2l.data.tables.training import read_training_table
from lit_d2l.data.tables.writing import write_csv

__all__ = ["Schema", "Source", "Table", "TableOptions", "read_table_like", "read_training_table", "write_csv"]
