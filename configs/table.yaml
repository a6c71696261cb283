# Any table: give it --data.path and --data.target.
model:
  class_path: lit_d2l.TableModel
data:
  class_path: lit_d2l.TableDataModule
